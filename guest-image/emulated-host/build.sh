#!/bin/sh
# The emulated host: Debian's kernel with KVM, and an initial RAM disk that mounts the real host's files.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"

for tool in gcc make; do
    command -v $tool >/dev/null || fail "the emulated host needs $tool; run \`sudo apt install gcc make libelf1\`"
done

step "packing busybox and KVM"
make_root root 9p 9pnet_virtio overlay virtio_blk ext4 crc32c_generic kvm-amd

step "compiling the emulator's workarounds"
# Kbuild cannot work in a path with spaces, which a home folder may have.
work=$(mktemp -d /tmp/lacuna-module.XXXXXX)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
build_modules "$RECIPE" "$work"
cp "$work/modules/qemu_quirks.ko" root/

install -m 755 "$RECIPE/init" root/init
pack_initrd root
ln "$DEBIAN/vmlinux" kernel
