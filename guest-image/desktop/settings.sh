#!/bin/sh
# Writes the desktop guest's own files into the current folder, which becomes its root.
set -eu

# put FILE, from standard input
put() {
    install -D -m "${2:-644}" /dev/stdin "$1"
}

echo lacuna | put etc/hostname
echo '127.0.0.1 localhost lacuna' | put etc/hosts
echo 'LANG=C.UTF-8' | put etc/locale.conf
echo '%sudo ALL=(ALL) NOPASSWD: ALL' | put etc/sudoers.d/lacuna 440
# There is no 3D, and trying it takes time.
# Without a sound card, it would close at once.
printf '%s\n' vo=x11 sws-fast=yes audio-fallback-to-null=yes | put etc/skel/.config/mpv/mpv.conf
printf '%s\n' 'linux /boot/vmlinuz quiet cryptomgr.notests' 'initrd /boot/initrd' boot | put boot/grub/grub.cfg

# Under emulation, udev can take longer than the usual limit, and the serial console would get no login.
printf '%s\n' '[Manager]' DefaultDeviceTimeoutSec=30min | put etc/systemd/system.conf.d/lacuna.conf
# The same goes for the sound card's replies, of which one that is a second late would leave the guest without sound.
echo 'options virtio_snd msg_timeout_ms=60000' | put etc/modprobe.d/lacuna.conf
for getty in getty serial-getty; do
    put "etc/systemd/system/$getty@.service.d/log-in.conf" <<'END'
[Service]
ExecStart=
ExecStart=-/sbin/agetty --autologin user --noclear %I $TERM
END
done

put etc/systemd/system/lacuna-agent.service <<'END'
[Unit]
Wants=lacuna-review.service
[Service]
ExecStart=/usr/local/bin/lacuna-agent serve user
Restart=on-failure
OOMPolicy=continue
[Install]
WantedBy=multi-user.target
END

# At a power-off this stops after the user's programs and before the agent, and the user takes their time.
# A reboot keeps the disk, and so loses nothing.
put etc/systemd/system/lacuna-review.service <<'END'
[Unit]
After=lacuna-agent.service
Before=systemd-user-sessions.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=sh -c 'systemctl list-jobs | grep -q reboot.target || exec lacuna-agent review'
TimeoutStopSec=infinity
END
printf '%s\n' '[Unit]' JobTimeoutSec=infinity | put etc/systemd/system/poweroff.target.d/lacuna.conf
# As a tmpfs beside /dev/shm, it would let a program take all memory from the agent.
ln -s /dev/null etc/systemd/system/tmp.mount

# Each session from a checkpoint gets a machine ID of its own. journalctl would then look in another folder
# of /var/log/journal, but it reads all of /run.
: | put etc/lacuna/renew-machine-id
printf '%s\n' '[Journal]' Storage=volatile | put etc/systemd/journald.conf.d/lacuna.conf

# For --token. LibreOffice looks for certificates in that folder.
printf '%s\n' SSH_AUTH_SOCK=/run/lacuna/ssh-agent.sock MOZILLA_CERTIFICATE_FOLDER=sql:/home/user/.pki/nssdb | put etc/environment
echo 'module: /usr/local/lib/lacuna-pkcs11.so' | put usr/share/p11-kit/modules/lacuna.module
printf '%s\n' library=/usr/local/lib/lacuna-pkcs11.so name=Lacuna '' | put etc/skel/.pki/nssdb/pkcs11.txt

# For --share.
: | put etc/lacuna/mount-share
printf 'file://%s\n' /home/user/Host /home/user/Imported /share | put etc/skel/.config/gtk-3.0/bookmarks

# The printer "Host". CUPS starts only once a program asks for it, and runs a back end of this mode as root.
printf '%s\n' 'd /run/lacuna-print 0700 user user' 'p /run/lacuna-print/doorbell 0600 user user' | put etc/tmpfiles.d/lacuna.conf
put usr/lib/cups/backend/lacuna 700 <<'END'
#!/bin/sh -e
[ $# != 0 ] || exit 0
cd /run/lacuna-print
install -m 644 "${6:-/dev/stdin}" job.part
mv job.part job.pdf
while [ -e job.pdf ]; do
    timeout 1 dd if=/dev/null of=doorbell conv=nocreat status=none || :
    sleep 1
done
END
printf '%s\n' '<DefaultPrinter Host>' "Info The host's printers" 'DeviceURI lacuna:/' 'State Idle' 'Accepting Yes' 'Shared No' \
    'ErrorPolicy abort-job' '</DefaultPrinter>' | put etc/cups/printers.conf 600
{
    printf '*%s\n' 'PPD-Adobe: "4.3"' 'FormatVersion: "4.3"' 'LanguageVersion: English' 'LanguageEncoding: ISOLatin1' \
        'ModelName: "Host"' 'NickName: "Host"' 'ColorDevice: True' 'DefaultColorSpace: RGB' 'cupsManualCopies: True' \
        'cupsFilter2: "application/vnd.cups-pdf application/pdf 0 -"'
    papers='A4 595 842
Letter 612 792
Legal 612 1008
A3 842 1191
A5 420 595'
    for option in PageSize PageRegion; do
        printf '*%s\n' "OpenUI *$option: PickOne" "Default$option: A4"
        echo "$papers" | sed "s|^\([^ ]*\) \(.*\)|*$option \1: \"<</PageSize[\2]>>setpagedevice\"|"
        echo "*CloseUI: *$option"
    done
    echo "$papers" | sed 's/^\([^ ]*\) \(.*\)/*ImageableArea \1: "0 0 \2"\n*PaperDimension \1: "\2"/'
} | put etc/cups/ppd/Host.ppd

# On a bridge, the local network learns no name from it, and hears none of its questions.
put etc/systemd/network/wired.network <<'END'
[Match]
Type=ether
[Network]
DHCP=ipv4
LLMNR=no
[DHCPv4]
ClientIdentifier=mac
SendHostname=no
UseMTU=yes
END

put etc/profile.d/start-desktop.sh <<'END'
if [ "$(tty)" = /dev/tty1 ] && [ -e /sys/bus/pci/devices/0000:00:02.0 ]; then
    echo 'Starting the desktop.'
    until [ -e /dev/dri/card0 ]; do sleep 0.2; done
    exec xinit -- vt1 -keeptty -nolisten tcp >~/.xsession-errors 2>&1
fi
END

put etc/X11/xorg.conf.d/lacuna.conf <<'END'
Section "Device"
    Identifier "Lacuna"
    Driver "modesetting"
    Option "AccelMethod" "none"
EndSection
END

put etc/firefox/policies/policies.json <<'END'
{"policies": {"DisableTelemetry": true, "DisableFirefoxStudies": true, "DisableAppUpdate": true,
  "OverrideFirstRunPage": "", "DontCheckDefaultBrowser": true, "SkipTermsOfUse": true,
  "SecurityDevices": {"Lacuna": "/usr/local/lib/lacuna-pkcs11.so"},
  "Proxy": {"Mode": "autoConfig", "AutoConfigURL": "file:///etc/firefox/onion.pac", "UseProxyForDNS": true}}}
END
# Firefox never asks a name server about an onion name. Without --net tor, nothing listens at this port.
echo 'function FindProxyForURL(url, host) { return dnsDomainIs(host, ".onion") ? "SOCKS5 10.213.77.1:9050" : "DIRECT"; }' |
    put etc/firefox/onion.pac

put usr/local/share/applications/power-off.desktop <<'END'
[Desktop Entry]
Type=Application
Name=End the session
Comment=You can save your changes on the host first
Icon=system-shutdown
Categories=System;
Exec=sh -c "lacuna-agent close-windows && sudo systemctl poweroff"
END

put usr/local/share/applications/lacuna-view.desktop <<'END'
[Desktop Entry]
Type=Application
Name=The usual viewer
NoDisplay=true
Exec=lacuna-view %f
END

# LibreOffice runs no macro, fills the screen, and shows no tip.
{
    item() {
        printf '<item oor:path="/org.openoffice.%s"><prop oor:name="%s"><value>%s</value></prop></item>\n' "$@"
    }
    echo '<oor:items xmlns:oor="http://openoffice.org/2001/registry">'
    item Office.Common/Security/Scripting DisableMacrosExecution true
    item Office.Common/Misc ShowTipOfTheDay false
    item Office.Common/Misc FirstRun false
    for kind in text.Text sheet.Spreadsheet presentation.Presentation drawing.Drawing; do
        item "Setup/Office/Factories/org.openoffice.Setup:Factory['com.sun.star.${kind}Document']" \
            ooSetupFactoryWindowAttributes '0,0,800,560;4;'
    done
    echo '</oor:items>'
} | put etc/skel/.config/libreoffice/4/user/registrymodifications.xcu

put etc/skel/.config/pcmanfm/default/desktop-items-0.conf <<'END'
[*]
wallpaper_mode=color
desktop_bg=#24404f
desktop_fg=#ffffff
desktop_shadow=#24404f
show_trash=0
END

echo 'gtk-icon-theme-name = "gnome"' | put etc/skel/.gtkrc-2.0

{
    printf 'Global {\n  edge=bottom\n  widthtype=percent\n  width=100\n  height=36\n  iconsize=32\n}\n'
    plugin() {
        printf 'Plugin {\n  type=%s\n  expand=%s\n  Config {\n%b  }\n}\n' "$1" "$2" "$3"
    }
    plugin menu 0 '    image=start-here\n    system {\n    }\n'
    plugin launchbar 0 "$(printf '    Button {\\n      id=%s.desktop\\n    }\\n' \
        firefox-esr pcmanfm org.gnome.Evince org.xfce.mousepad mpv lxterminal)"
    plugin taskbar 1 '    MaxTaskWidth=300\n'
    plugin dclock 0 '    ClockFmt=%R\n'
} | put etc/skel/.config/lxpanel/default/panels/panel
