#!/bin/sh
# The emulated host: Debian's kernel with KVM, and an initial RAM disk that mounts the real host's files.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"

for tool in gcc make; do
    command -v $tool >/dev/null || fail "the emulated host needs $tool; run \`sudo apt install gcc make libelf1\`"
done
version=$(cat "$DEBIAN/release")

step "packing busybox and KVM"
make_root root 9p 9pnet_virtio overlay virtio_blk ext4 crc32c_generic kvm-amd

step "compiling the emulator's workaround for UEFI"
# Kbuild cannot work in a path with spaces, which a home folder may have.
work=$(mktemp -d /tmp/lacuna-module.XXXXXX)
trap 'rm -rf "$work"' EXIT
cp -a "$DEBIAN/headers" "$work/"
mkdir "$work/module"
cp "$RECIPE/cr8_intercept.c" "$work/module/"
echo 'obj-m := cr8_intercept.o' >"$work/module/Kbuild"
# The headers' makefile names the place where Debian would install them.
sed -i "s| /usr/src/| $work/headers/src/|" "$work/headers/src/linux-headers-$version/Makefile"
make -s -C "$work/headers/src/linux-headers-$version" M="$work/module" W=1 KCFLAGS=-Werror \
    CONFIG_DEBUG_INFO_BTF_MODULES= modules >"$work/log" 2>&1 || fail "the module did not compile: $(cat "$work/log")"
cp "$work/module/cr8_intercept.ko" root/

install -m 755 "$RECIPE/init" root/init
pack_initrd root
ln "$DEBIAN/vmlinux" kernel
