# shellcheck shell=sh
/emulated/busybox modprobe -a evdev psmouse uhid hid-generic hid-multitouch
[ -d /sys/module/lacuna_input ] || /emulated/busybox insmod "$STATE/lacuna/lacuna_input.ko"
chown tester /dev/lacuna-input
until grep -q 'PS/2.*Mouse' /proc/bus/input/devices; do sleep 0.1; done
export DISPLAY=:9
if ! xdotool getmouselocation >/dev/null 2>&1; then
    setsid Xvfb :9 -ac -noreset -nolisten tcp -extension GLX -screen 0 640x480x24 </dev/null >/dev/null 2>&1 &
    until xdotool getmouselocation >/dev/null 2>&1; do kill -0 $! && sleep 1; done
fi
