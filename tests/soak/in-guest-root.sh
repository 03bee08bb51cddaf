#!/bin/sh
# in-guest-root.sh ROOT HOME COMMAND...
# Runs the desktop guest's programs without an emulator, with no network, and with the caller's X server. They all end with this one.
set -eu
if [ $$ != 1 ]; then
    # While it waits for its child, unshare ignores SIGTERM.
    unshare --map-root-user --mount --net --pid --kill-child sh "$0" "$@" &
    trap 'pkill -KILL -P $!; wait' TERM
    wait $!
    exit
fi
root=$1 home=$2
shift 2
mkdir -p "$root/home/user" "$root/tmp/.X11-unix" "$home/.runtime" /tmp/.X11-unix
mount --bind "$home" "$root/home/user"
mount --bind /tmp/.X11-unix "$root/tmp/.X11-unix"
mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
ip link set lo up
exec env -i HOME=/home/user XDG_RUNTIME_DIR=/home/user/.runtime LANG=C.UTF-8 PATH=/usr/local/bin:/usr/bin:/usr/sbin \
    ${DISPLAY:+"DISPLAY=$DISPLAY"} unshare --root "$root" --wd /home/user "$@"
