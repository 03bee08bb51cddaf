# shellcheck shell=sh
# Gives a lab with systemd a running desktop: the user tester is logged in to sway on the second terminal, with the
# password "secret", and Lacuna is installed where its package puts it. If there is a script /lab/home/compositor, it
# runs in the place of sway. Afterwards:
#   on-desktop COMMAND   runs it as the desktop's terminal emulator would
#   $(cat /tmp/desktop)  is the desktop's logind session
/emulated/busybox modprobe -a virtio-gpu evdev psmouse uinput
rm -rf /usr/libexec/lacuna
install -D -t /usr/libexec/lacuna /lab/bin/lacuna /lab/bin/lacuna-monitor /lab/bin/lacuna-desktop
ln -sf /usr/libexec/lacuna/lacuna /lab/bin/lacuna
lacuna write-package-files /tmp/share
cp /tmp/share/polkit-1/actions/* /usr/share/polkit-1/actions/
sed -i "s|^tester:\*:|tester:$(openssl passwd -6 secret):|" /etc/passwd
printf '#!/bin/sh\nexec /emulated/busybox modprobe "$@"\n' >/lab/bin/modprobe
chmod +x /lab/bin/modprobe
printf '[Login]\nHandleLidSwitch=ignore\nNAutoVTs=4\n' >/etc/systemd/logind.conf
# logind may open only the kinds of device that existed as it started.
systemctl restart systemd-logind
systemctl start systemd-udevd polkit
udevadm trigger --action add --subsystem-match input --subsystem-match drm --subsystem-match graphics
udevadm settle

echo 'output * bg #2060a0 solid_color
xwayland disable
bar {
}' >/lab/home/sway.conf
systemd-run --quiet --unit desktop --uid tester -p PAMName=login -p TTYPath=/dev/tty2 -p StandardInput=tty \
    -p StandardOutput=journal -E XDG_SESSION_TYPE=wayland -E WLR_RENDERER=pixman \
    sh -c 'printenv XDG_SESSION_ID >/tmp/desktop; until grep -qx tty2 /sys/class/tty/tty0/active; do sleep 0.2; done
        [ ! -e /lab/home/compositor ] || exec sh -e /lab/home/compositor
        exec sway --config /lab/home/sway.conf'
# Until it has a session, logind would start a getty there.
until [ -s /tmp/desktop ]; do sleep 0.2; done
chvt 2
until [ -S /run/user/4242/wayland-1 ]; do
    systemctl is-active --quiet desktop || { journalctl --no-pager --lines 40 >&2 && exit 1; }
    sleep 0.5
done

cat >/lab/bin/on-desktop <<'END'
#!/bin/sh
# A desktop starts its programs as services of the user's systemd, which belong to no login.
exec setpriv --reuid tester --regid tester --init-groups env XDG_RUNTIME_DIR=/run/user/4242 \
    systemd-run --user --quiet --pipe --collect -E WAYLAND_DISPLAY=wayland-1 -E XDG_CURRENT_DESKTOP="${DESKTOP:-sway}" \
    -E PATH=/lab/bin:/usr/bin:/bin -E XDG_CACHE_HOME -E STARTER script -qec "$*" /dev/null
END
chmod +x /lab/bin/on-desktop
