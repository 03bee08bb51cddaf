#!/bin/sh
# The desktop guest: the host's Debian release with Openbox and LXDE's panel, on the starter guest's
# kernel. It needs no root: mmdebstrap uses a user namespace.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"
PATH=$PATH:/usr/sbin:/sbin

PACKAGES=$(sed 's/#.*//' "$RECIPE/packages")

for tool in mmdebstrap fakeroot sfdisk mke2fs grub-mkimage qemu-img; do
    command -v $tool >/dev/null && [ -d /usr/lib/grub/i386-pc ] && continue
    fail "the desktop guest needs some tools; run \`sudo apt install mmdebstrap uidmap fakeroot fdisk e2fsprogs grub-pc-bin qemu-utils\`"
done
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
kernel=$(cat "$DEBIAN/release")
# A user namespace may not be let into the home folder, and /tmp may be RAM.
TMPDIR=$(mktemp -d /var/tmp/lacuna-desktop.XXXXXX)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
trap 'exit 1' HUP INT TERM
chmod 755 "$TMPDIR"
umask 022

step "packing the kernel and the desktop's settings"
make_root early virtio_blk ext4 crc32c_generic
install -m 755 "$RECIPE/init" early/init
pack_initrd early
mkdir -p extra/boot extra/usr/lib/modules
mv initrd extra/boot/
cp "$DEBIAN/vmlinuz" extra/boot/
cp -r "$DEBIAN/modules" "extra/usr/lib/modules/$kernel"
install -D -m 755 "$RECIPE/session.sh" extra/etc/skel/.xinitrc
install -D -m 755 -t extra/usr/local/bin "$RECIPE"/bin/* "$RECIPE/lacuna-agent"
install -D -m 644 "$RECIPE/lacuna-pkcs11.so" extra/usr/local/lib/lacuna-pkcs11.so
(cd extra && sh "$RECIPE/settings.sh")
tar -C extra --owner 0 --group 0 -cf extra.tar .
rm -r extra

# Keeps mmdebstrap's output in the file "log", and shows how far it is.
count_packages() {
    count=0 stage='' total=
    while read -r line; do
        printf '%s\n' "$line" >>log
        case $line in
        *' newly installed, '*)
            total=${line% newly installed*} stage=''
            continue
            ;;
        Get:*) now=downloaded ;;
        Unpacking*) now=unpacked ;;
        'Setting up'*) now='set up' ;;
        *) continue ;;
        esac
        [ "$now" = "$stage" ] || count=0 stage=$now
        count=$((count + 1))
        [ $((count % 50)) != 0 ] || step "  $count${total:+ of ${total##* }} packages $stage"
    done
}

step "installing Debian $release and the programs (about 400 MB to download, and some minutes)"
# shellcheck disable=SC2016 # The hooks' shell expands them.
grep -v -e -backports "$DEBIAN/archives" | sed 's/.*/deb & main/' |
    { mmdebstrap --verbose --variant=apt --architectures=amd64 --include="$(echo "$PACKAGES" | xargs)" \
        --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/help/*' \
        --customize-hook='tar-in extra.tar /' \
        --customize-hook="chroot \"\$1\" depmod $kernel" \
        --customize-hook='chroot "$1" useradd -m -s /bin/bash -G sudo user' \
        --customize-hook='chroot "$1" systemctl enable serial-getty@ttyS0 systemd-networkd lacuna-agent' \
        --customize-hook='ln -sf ../run/systemd/resolve/stub-resolv.conf "$1/etc/resolv.conf"' \
        --customize-hook='rm -f "$1/etc/apt/sources.list" "$1"/etc/apt/sources.list.d/*' \
        "$release" "$TMPDIR/root.tar" - 2>&1 || : >failed; } | count_packages
[ ! -e failed ] || fail "mmdebstrap failed: $(tail -n 8 log)"
rm extra.tar log

step "making the disk"
# shellcheck disable=SC2016
fakeroot sh -ec 'mkdir "$TMPDIR/root"; tar -xf "$TMPDIR/root.tar" -C "$TMPDIR/root"; rm "$TMPDIR/root.tar"
    sh "$RECIPE/grub-disk" "$TMPDIR/root" 16384 bios desktop.qcow2'
