#!/bin/sh
# apt's hook Pre-Install-Pkgs, which runs in the new system and gets the packages' paths in dpkg's order.
# dpkg decompresses one package at a time. So the other cores start at the far end of the list, and replace each
# large package by an uncompressed one until they meet dpkg. Either form installs the same files.
set -eu

# A .deb is an ar archive. Its members here have even sizes, and so need no padding.
print_member() {
    printf '%-16s%-12s%-6s%-6s%-8s%-10s`\n' "$1" 0 0 0 644 "$(wc -c <"$1")"
    cat "$1"
}

decompress() {
    file=${1##*/}
    # dpkg has already come to this one.
    ! dpkg-query --listfiles "${file%%_*}" >/dev/null 2>&1 || return 0
    parts=$(mktemp -d)
    trap 'rm -r "$parts"' EXIT
    cd "$parts"
    echo 2.0 >debian-binary
    dpkg-deb --ctrl-tarfile "$1" >control.tar
    dpkg-deb --fsys-tarfile "$1" >data.tar
    {
        echo '!<arch>'
        for member in debian-binary control.tar data.tar; do print_member $member; done
    } >package
    mv package "$1"
}

if [ $# = 1 ]; then
    decompress "$1"
else
    # apt passes on a path of the host.
    export TMPDIR=/tmp
    large=$(tac | xargs stat -c '%s %n' | while read -r size path; do [ "$size" -lt 300000 ] || echo "$path"; done)
    # install.sh waits for the lock. A job in the background would otherwise ignore Ctrl+C.
    echo "$large" | env --default-signal flock "$0" xargs -r -n 1 -P "$(nproc --ignore 1)" sh "$0" &
fi
