#!/bin/sh
# Lacuna's kernel modules for the emulated host, and the drivers of the devices that `lacuna verify` gives it.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"

step "packing the drivers"
make_root root aesni-intel e1000e snd-hda-codec-generic snd-hda-intel \
    xhci-pci usbhid hid-generic usb-storage sd_mod evdev psmouse uhid hid-multitouch virtio-gpu

step "compiling the modules"
# Kbuild cannot work in a path with spaces, which a home folder may have.
work=$(mktemp -d /tmp/lacuna-module.XXXXXX)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
build_modules "$RECIPE/source" "$work"
mkdir lacuna
cp "$work"/modules/*.ko lacuna/
