# shellcheck shell=sh
# Starts the lab's desktop. Afterwards `press CODE` taps a key of the keyboard that has $KEYBOARD in its name.
mkdir -m 700 "$HOME"
cd "$HOME" || exit
keyboard=/dev/input/$(grep -l "${KEYBOARD:?}" /sys/class/input/event*/device/name | cut -d / -f 5)
cat >/lab/bin/press <<END
#!/usr/bin/perl
open my \$keyboard, '>', '$keyboard' or die;
syswrite \$keyboard, pack '(x16 S S l)*', map +(1, \$ARGV[0], \$_, 0, 0, 0), 1, 0;
END
chmod +x /lab/bin/press
# KDSKBMODE, K_OFF. Xorg does this on a real card, so that the kernel's console takes no letters.
perl -e 'open my $console, "<", "/dev/tty0" or die; ioctl $console, 0x4b45, 4 or die'

cat >xorg.conf <<END
Section "ServerFlags"
    Option "AutoAddDevices" "false"
    Option "AutoAddGPU" "false"
EndSection
Section "Device"
    Identifier "card"
    Driver "dummy"
    VideoRam 4096
EndSection
Section "Screen"
    Identifier "screen"
    DefaultDepth 24
    SubSection "Display"
        Virtual 800 600
    EndSubSection
EndSection
Section "InputDevice"
    Identifier "keyboard"
    Driver "evdev"
    Option "Device" "$keyboard"
    Option "CoreKeyboard"
EndSection
END
mkdir none
# Its queue of events spans many pages, and the search of physical RAM needs those in order. So its heap gets
# huge pages, at the same place each time.
GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216 setarch -R \
    Xorg "$DISPLAY" -config "$PWD/xorg.conf" -configdir "$PWD/none" -logfile "$PWD/xorg.log" -nolisten tcp \
    -noreset -extension GLX </dev/null >/dev/null 2>&1 &
DBUS_SESSION_BUS_ADDRESS=disabled: pulseaudio -n --exit-idle-time=-1 -L module-native-protocol-unix \
    -L 'module-null-sink rate=48000' </dev/null >/dev/null 2>&1 &
echo 'pcm.!default { type pulse }' >.asoundrc
until pactl info >/dev/null 2>&1 && xdotool getmouselocation >/dev/null 2>&1; do
    ! grep -s 'Fatal server error' xorg.log || { cat xorg.log && exit 1; }
    sleep 1
done
