#!/bin/sh
# The desktop guest: Debian with Openbox and LXDE's panel, on the starter guest's kernel. $ADDED has the user's own
# packages. This downloads everything, and install.sh then needs no network. It runs on the host if that has the
# tools and allows user namespaces, and otherwise in a session of $LACUNA.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"
# shellcheck source=guest-image/debian/archive.sh
. "$RECIPE/archive.sh"
PATH=$PATH:/usr/sbin:/sbin

TOOLS='mmdebstrap mount fdisk e2fsprogs grub-common grub-pc-bin qemu-utils'

host_can_install() {
    for tool in mmdebstrap apt-get sfdisk mke2fs grub-mkimage qemu-img; do
        command -v $tool >/dev/null || return
    done
    [ -d /usr/lib/grub/i386-pc ] || return
    [ "$(id -u)" != 0 ] || return 0
    # Ubuntu 24.04 lets a program make a user namespace, and then do nothing in it.
    command -v newuidmap >/dev/null && grep -qs "^$(id -un):" /etc/subuid && unshare -rm true 2>/dev/null
}

install_on_host() {
    sh "$work/recipe/install.sh" "$work" "$PWD/desktop.qcow2"
}

# The folder is neither the current one nor an argument, or the session would offer to save what is written there.
install_in_session() {
    # shellcheck disable=SC2016 # The guest's shell expands them.
    WORK=$work env -C / "$LACUNA" exec --root --net none --display none --no-checkpoint ${EMULATE:+--emulate} -- \
        sh -ec 'cd "$WORK"
            mount --bind tools tools
            mount --bind . tools/work
            for folder in dev proc sys; do mount --rbind /$folder tools/$folder; done
            chroot tools /usr/bin/env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin sh /work/recipe/install.sh /work /work/disk >&2
            cat disk' >desktop.qcow2
}

# Keeps install.sh's output in the file "log", and shows how far it is. Each package is unpacked, and later set up.
follow_installation() {
    steps=0
    while read -r line; do
        printf '%s\n' "$line" >>"$work/log"
        case $line in
        'Unpacking '* | 'Setting up '*) steps=$((steps + 1)) && progress install $((steps / 2)) "$1" ;;
        'making the disk') step "$line" ;;
        esac
    done
}

make_work_folder
umask 022
kernel=$(cat "$DEBIAN/release")
where=on_host
host_can_install || where=in_session

open_archive
# The guest is as old as the older of its kernel and its packages.
sort -n -o date date "$DEBIAN/date"
sed -i 1q date
# shellcheck disable=SC2086 # Package names have no spaces.
{ sed 's/#.*//' "$RECIPE/packages" && echo ${ADDED:-}; } | xargs >"$work/wanted"
# shellcheck disable=SC2046
packages=$(with_dependencies $(cat "$work/wanted"))
step "downloading Debian $RELEASE and the programs"
# shellcheck disable=SC2086
download desktop $packages
# Even with force-unsafe-io, dpkg waits for the disk some twenty times a package. This library makes those calls return at once.
download eatmydata libeatmydata1 >/dev/null
unpack eatmydata "$work/eatmydata"
cp "$work/eatmydata/usr/lib/x86_64-linux-gnu/libeatmydata.so" "$work/"

if [ $where = in_session ]; then
    step "this host lacks mmdebstrap and its tools, or forbids user namespaces, so a guest will install them"
    # shellcheck disable=SC2086
    tools=$(with_dependencies $TOOLS)
    # shellcheck disable=SC2086
    download tools $tools
    unpack tools "$work/tools"
    mkdir "$work/tools/work"
    # What the packages' own scripts would have made.
    ln -s mawk "$work/tools/usr/bin/awk"
    cp "$work/tools/usr/share/base-passwd/passwd.master" "$work/tools/etc/passwd"
    cp "$work/tools/usr/share/base-passwd/group.master" "$work/tools/etc/group"
fi

step "packing the kernel and the desktop's settings"
mkdir "$work/packages" "$work/recipe"
install -m 644 -t "$work/recipe" "$RECIPE/install.sh" "$RECIPE/decompress.sh" "$RECIPE/grub-disk"
for package in "$DOWNLOADS"/desktop/*.deb; do
    name=${package##*/}
    install -m 644 "$package" "$work/packages/${name%%_*}.deb"
done
# shellcheck disable=SC2086
apt-cache show --no-all-versions $packages |
    awk '$1 == "Package:" { name = $2 } /^Filename: / { $2 = "./" name ".deb" } 1' >"$work/packages/Packages"
echo "$RELEASE" >"$work/release"

make_root early virtio_blk ext4 crc32c_generic
install -m 755 "$RECIPE/init" early/init
pack_initrd early
mkdir -p extra/boot extra/usr/lib/modules extra/etc/apt
mv initrd extra/boot/
cp "$DEBIAN/vmlinuz" extra/boot/
cp -r "$DEBIAN/modules" "extra/usr/lib/modules/$kernel"
install -D -m 755 "$RECIPE/session.sh" extra/etc/skel/.xinitrc
install -D -m 755 -t extra/usr/local/bin "$RECIPE"/bin/* "$RECIPE/lacuna-agent"
install -D -m 644 "$RECIPE/lacuna-pkcs11.so" extra/usr/local/lib/lacuna-pkcs11.so
install -D -m 644 -t extra/etc/systemd/system "$RECIPE/lacuna-ready.service"
# Never the host's mirror, whose address can tell who the user is, or hold a password.
sources $MAIN_ARCHIVE $SECURITY_ARCHIVE /usr/share/keyrings/debian-archive-keyring.gpg >extra/etc/apt/sources.list
(cd extra && sh "$RECIPE/settings.sh")
tar -C extra --owner 0 --group 0 -cf "$work/extra.tar" .
rm -r extra

step "installing"
# After a signal too, install.sh must end before $work goes: only it can remove the files of its namespace.
{
    trap : HUP INT TERM
    install_$where 2>&1 || : >"$work/failed"
} | follow_installation "$(echo "$packages" | wc -l)"
[ ! -e "$work/failed" ] || fail "the installation failed: $(tail -n 8 "$work/log")"
