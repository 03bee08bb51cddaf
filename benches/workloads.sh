# shellcheck shell=sh
# The guest's half of workloads.rs. Each workload does a fixed amount of work, however long that takes.
export DISPLAY=:0 HOME=/root NO_AT_BRIDGE=1 DBUS_SESSION_BUS_ADDRESS=disabled:

# A program that never rests, or a window that never comes, must fail the benchmark and not stall it.
PATIENCE=300

# Waits until X and the program have used no CPU time for a moment. So no step is merged with the next.
settle() {
    before=''
    read -r began _ </proc/uptime
    while
        now=''
        for process in $server $program; do
            read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ <"/proc/$process/stat" || return
            now="$now $user $system"
        done
        [ "$now" != "$before" ]
    do
        read -r uptime _ </proc/uptime
        if [ $((${uptime%.*} - ${began%.*})) -gt $PATIENCE ]; then
            echo "the ticks of X and the program still go from$before to$now"
            return 1
        fi
        before=$now
        sleep 0.3
    done
}

press() {
    for key; do
        xdotool key "$key" && settle || return
    done
}

start_desktop() {
    # These would make a slower guest draw more. AbiWord heeds only the blink's time.
    printf '%s\n' '[Settings]' gtk-cursor-blink=0 gtk-cursor-blink-time=2000000000 gtk-enable-animations=0 \
        >/etc/gtk-3.0/settings.ini
    # Without -dumbSched, an idle Xorg sometimes leaves its scheduler's 5 ms timer on, and so never settles.
    Xorg -dumbSched -nolisten tcp -noreset -s 0 -extension GLX </dev/null >/dev/null 2>&1 &
    server=$!
    until xsetroot -solid black 2>/dev/null; do
        kill -0 $server && sleep 1 || return
    done
    # In a slow guest a key is down for long enough to repeat, and each repeat of Ctrl+V would add to the work.
    xset r off
    openbox --startup 'touch /tmp/managed' </dev/null >/dev/null 2>&1 &
    until [ -e /tmp/managed ]; do sleep 1; done
}

# launch CLASS COMMAND...
launch() {
    class=$1
    shift
    "$@" </dev/null >/dev/null 2>&1 &
    program=$!
    timeout $PATIENCE xdotool search --sync --onlyvisible --class "$class" windowmove 0 0 windowsize 100% 90% && settle
}

quit() {
    kill "$program"
    wait "$program"
    program=''
    settle
}

# The host waits for this colour, so its window has done all the work before it.
mark() {
    xsetroot -solid "#$1"
}

open_video() {
    launch mpv mpv --no-config --vo=x11 --profile=sw-fast --no-osc --framedrop=no --keep-open --pause --video-unscaled \
        --input-ipc-server=/tmp/mpv /video.mp4
}

video() {
    perl -MIO::Socket::UNIX -e '$mpv = IO::Socket::UNIX->new("/tmp/mpv") or die;
        print $mpv qq(seek 0 absolute\nset pause no\n{"command": ["observe_property", 1, "pause"]}\n);
        while (<$mpv>) { exit if /"data":true/ } die'
}

open_browser() {
    launch netsurf netsurf-gtk about:blank
}

browser() {
    for page in 1 2; do
        xdotool key ctrl+l type "file:///page$page.html" && press Return &&
            timeout $PATIENCE xdotool search --sync --name "Page $page" mousemove 20 300 click 1 &&
            press Next Next Next || return
    done
}

open_office() {
    launch abiword abiword
}

office() {
    for word in The quick brown fox jumps over the lazy dog; do
        xdotool type --delay 100 "$word " && settle || return
    done
    press ctrl+a ctrl+c End Return ctrl+v ctrl+a ctrl+b ctrl+e Delete
}
