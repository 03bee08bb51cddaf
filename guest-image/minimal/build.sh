#!/bin/sh
# The starter guest: Debian's kernel, and a busybox shell in an initial RAM disk.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"

step "packing busybox and the drivers"
make_root root virtio_blk virtio_scsi virtio-rng virtio_balloon sr_mod ext4 crc32c_generic isofs \
    vfat nls_cp437 nls_ascii nls_utf8 msr virtio-gpu virtio_net \
    xhci-pci usbhid hid-generic usb-storage sd_mod evdev vmw_vsock_virtio_transport igbvf virtiofs
mkdir root/etc root/mnt root/root root/tmp
echo 'root:x:0:0:root:/root:/bin/sh' >root/etc/passwd
echo 'root:x:0:' >root/etc/group
install -m 755 "$RECIPE/init" root/init
install -m 755 "$RECIPE/take-lease.sh" root/bin/take-lease
install -m 755 "$RECIPE/join-network.sh" root/bin/lacuna-join-network
install -m 755 "$RECIPE/lacuna-agent" root/bin/
install -D -m 644 "$RECIPE/lacuna-pkcs11.so" root/usr/local/lib/lacuna-pkcs11.so
pack_initrd root
ln "$DEBIAN/vmlinux" kernel

# For `lacuna exec`, where the host's own kernel is not readable.
make_root exec virtio_pci virtiofs virtio_blk ext4 crc32c_generic overlay vmw_vsock_virtio_transport \
    virtio-rng virtio_balloon virtio_net virtio_snd virtio-gpu virtio_input evdev
mv "exec/lib/modules/$(cat "$DEBIAN/release")" modules
rm -r exec
