#!/bin/sh
# install.sh WORK OUTPUT
# Makes the desktop guest's disk from what build.sh has laid out in WORK, whose packages are already verified.
# It needs no network and no root.
set -eu
work=$1 output=$2
# Without root, the new system's files belong to the user's subordinate ids, and are reached in a namespace that maps those.
[ "$(id -u)" = 0 ] && AS_OWNER= || AS_OWNER='mmdebstrap --unshare-helper'
TMPDIR=$(mktemp -d "$work/tmp.XXXXXX")
export AS_OWNER TMPDIR
trap '$AS_OWNER find "$TMPDIR/root" -xdev -mindepth 1 -delete 2>/dev/null || :; rm -rf --one-file-system "$TMPDIR"' EXIT
trap 'exit 1' HUP INT PIPE TERM
chmod 755 "$TMPDIR"
umask 022

# mmdebstrap looks for the essential packages under the release's name.
release=$(cat "$work/release")
mkdir "$TMPDIR/archive"
ln -s "$work"/packages/* "$TMPDIR/archive/"
printf '%s\n' "Codename: $release" "Date: $(date -uR -d @0)" SHA256: \
    " $(sha256sum <"$work/packages/Packages" | cut -c -64) $(wc -c <"$work/packages/Packages") Packages" >"$TMPDIR/archive/Release"

# As a --dpkgopt, a path would cost a Python program for each essential package.
printf '%s\n' 'path-exclude=/usr/share/man/*' 'path-exclude=/usr/share/help/*' >"$work/dpkg.cfg"
# As an --aptopt, this would also run on the host, while apt lists the essential packages.
echo 'DPkg::Pre-Install-Pkgs { "sh /decompress.sh"; };' >"$work/apt.conf"

cd "$work"
# The fonts' folders get whole seconds, since mke2fs drops nanoseconds, and each boot would then find the font cache outdated.
# shellcheck disable=SC2016 # The hooks' shell expands them.
mmdebstrap --verbose --variant=apt --architectures=amd64 --include="$(cat wanted)" \
    --extract-hook='upload dpkg.cfg /etc/dpkg/dpkg.cfg.d/lacuna' \
    --extract-hook='upload libeatmydata.so /usr/libeatmydata.so' \
    --extract-hook='echo /usr/libeatmydata.so >"$1/etc/ld.so.preload"' \
    --essential-hook='upload recipe/decompress.sh /decompress.sh' \
    --essential-hook='upload apt.conf /etc/apt/apt.conf.d/decompress' \
    --customize-hook='chroot "$1" flock /decompress.sh rm /decompress.sh /etc/apt/apt.conf.d/decompress' \
    --customize-hook='rm -f "$1/etc/apt/sources.list" "$1"/etc/apt/sources.list.d/*' \
    --customize-hook='tar-in extra.tar /' \
    --customize-hook='chroot "$1" depmod "$(basename "$1"/usr/lib/modules/*)"' \
    --customize-hook='chroot "$1" find -L /usr/share/fonts /usr/local/share/fonts -type d -exec touch -d "@$(date +%s)" {} +' \
    --customize-hook='chroot "$1" fc-cache --system-only' \
    --customize-hook='chroot "$1" useradd -m -s /bin/bash -G sudo user' \
    --customize-hook='rm -f "$1"/etc/systemd/system/*.wants/cups.service "$1"/etc/systemd/system/*.wants/cups.path' \
    --customize-hook='chroot "$1" systemctl enable serial-getty@ttyS0 systemd-networkd lacuna-agent lacuna-ready' \
    --customize-hook='ln -sf ../run/systemd/resolve/stub-resolv.conf "$1/etc/resolv.conf"' \
    --customize-hook='rm "$1/etc/ld.so.preload" "$1/usr/libeatmydata.so"' \
    "$release" "$TMPDIR/root" "deb [trusted=yes] copy:$TMPDIR/archive ./"

echo 'making the disk'
sh recipe/grub-disk "$TMPDIR/root" 16384 bios "$output"
