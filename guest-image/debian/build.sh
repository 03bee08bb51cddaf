#!/bin/sh
# Downloads Debian's stock kernel, its headers and busybox.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"
# shellcheck source=guest-image/debian/archive.sh
. "$RECIPE/archive.sh"

# Debian 12's own kernel is too old for the emulated host. Its security archive keeps up this series too.
SERIES=6.12

make_work_folder
open_archive

# dependencies PACKAGE PATTERN
dependencies() {
    apt-cache depends "$1" | sed -n "s/^ *|*Depends: \($2\)\$/\1/p"
}
image=$(dependencies "linux-image-$SERIES-amd64" 'linux-image-[0-9].*' | head -n 1)
version=${image#linux-image-}
[ -n "$version" ] || fail "the security mirror has no Linux $SERIES; $MIRROR_ADVICE"
echo "$version" >release

step "downloading Linux $version and busybox"
# shellcheck disable=SC2046 # Package names have no spaces.
download kernel "$image" "linux-headers-$version" busybox-static zstd \
    $(dependencies "linux-headers-$version" 'linux-\(headers\|kbuild\)-.*')

step "unpacking"
unpack kernel unpacked
mv "$(find unpacked -type f -name busybox -path '*/bin/*')" busybox
mv "$(find unpacked -name modules.builtin -printf %h)" modules
mv "$(find unpacked -type f -name 'vmlinuz*')" vmlinuz

# An uncompressed kernel starts seconds sooner under emulation. The boot header says where it is.
field() {
    od -An -t "u$2" -j "$1" -N "$2" vmlinuz
}
payload=$((($(field 497 1) + 1) * 512 + $(field 584 4)))
tail -c "+$((payload + 1))" vmlinuz | head -c "$(($(field 588 4) - 4))" |
    unpacked/usr/bin/zstd -dq --long=31 >vmlinux

mv unpacked/usr headers
rm -r unpacked headers/bin headers/share
