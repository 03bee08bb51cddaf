# shellcheck shell=sh disable=SC2154
# Starts $server, which is pipewire or pulseaudio, for the user tester, and waits until it has card 0
# at full volume. Afterwards, as that user:
#   host-play and host-record   carry raw 16-bit stereo at 48 kHz through the server
#   host-hum                    plays samples whose bytes are all 1, until the server stops
#   host-volume PERCENT         sets the default sink's volume
#   pkill -x sound-server       stops the server

# The servers wait for udev to have seen a card.
mkdir -p /run/udev/data
for card in /sys/class/sound/card*; do
    entry=/run/udev/data/+sound:${card##*/}
    bus=$(basename "$(readlink "$card/device/subsystem")")
    [ -e "$entry" ] || printf 'E:%s\n' SOUND_INITIALIZED=1 "ID_BUS=$bus" >"$entry"
done
chmod 666 /dev/snd/*C* /dev/snd/timer
if [ ! -d /run/systemd/system ]; then
    install -d -o tester -m 700 /lab/runtime
    echo 'export XDG_RUNTIME_DIR=/lab/runtime' >/lab/home/.profile
fi

script() {
    printf '#!/bin/sh\n%s\n' "$2" >"/lab/bin/$1"
    chmod 755 "/lab/bin/$1"
}
# shellcheck disable=SC2016
if [ "$server" = pipewire ]; then
    programs='pipewire & until [ -S pipewire-0 ]; do sleep 0.2; done; wireplumber & pipewire-pulse &'
    cat="exec pw-cat $(pw-cat --help | grep -o -- --raw || :) --latency=500ms"
    script host-play "$cat --playback -"
    script host-record "$cat --record -"
    script host-volume 'exec wpctl set-volume @DEFAULT_AUDIO_SINK@ "$1%"'
    default='wpctl inspect @DEFAULT_AUDIO_SINK@'
else
    programs='pulseaudio --exit-idle-time=-1 &'
    echo 'default-sample-rate = 48000' >/etc/pulse/daemon.conf
    script host-play 'exec pacat --rate=48000 --latency-msec=500'
    script host-record 'exec parec --rate=48000 --latency-msec=500'
    script host-volume 'exec pactl set-sink-volume @DEFAULT_SINK@ "$1%"'
    default='pactl list sinks'
fi
script host-hum 'tr "\0" "\1" </dev/zero 2>&- | setsid host-play >/dev/null 2>&1 &'
# shellcheck disable=SC2016
script sound-server 'cd "$XDG_RUNTIME_DIR"; export DBUS_SESSION_BUS_ADDRESS=unix:path=$PWD/bus
[ -S bus ] || setsid -f dbus-daemon --session --address="$DBUS_SESSION_BUS_ADDRESS"
until [ -S bus ]; do sleep 0.2; done
trap "pkill -P $$; wait; rm -rf pipewire-0* pulse; exit" TERM
'"$programs wait"
setsid as-tester sound-server </dev/null >/tmp/sound-server.log 2>&1 &
as-tester "sh -c 'for try in \$(seq 100); do $default 2>&1 | grep -q alsa.card && exec host-volume 100; sleep 1; done; false'" ||
    { cat /tmp/sound-server.log >&2; false; }
