#!/bin/sh
# The gateway of --net tor: Debian's kernel, and its tor, obfs4proxy and nft in an initial RAM disk.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"
# shellcheck source=guest-image/debian/archive.sh
. "$RECIPE/archive.sh"

make_work_folder
umask 022
open_archive
sort -n -o date date "$DEBIAN/date"
sed -i 1q date
apt-get -qq --simulate install tor obfs4proxy nftables >"$work/plan" 2>&1 || fail "cannot get tor: $(cat "$work/plan")"
packages=$(sed -n 's/^Inst \([^ ]*\).*/\1/p' "$work/plan")
step "downloading Debian's tor"
# shellcheck disable=SC2086 # Package names have no spaces.
download tor $packages
unpack tor "$work/all"

step "packing it with the drivers"
make_root root virtio-rng virtio_balloon virtio_net vmw_vsock_virtio_transport crc32c_generic \
    nft_chain_nat nft_redir nft_ct nft_reject_inet
libraries=$work/all/lib/x86_64-linux-gnu:$work/all/usr/lib/x86_64-linux-gnu
loader=$work/all/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2
install -D "$loader" root/lib64/ld-linux-x86-64.so.2
for program in bin/tor bin/obfs4proxy sbin/nft; do
    install "$work/all/usr/$program" root/bin/
    "$loader" --inhibit-cache --library-path "$libraries" --list "$work/all/usr/$program" 2>/dev/null |
        awk '$2 == "=>" && $1 ~ /^lib/ { print $3 }' | xargs -r cp -L -t root/lib
done
mkdir -p root/etc root/root root/var/tor
printf '%s\n' root:x:0:0::/root:/bin/sh tor:x:1:1::/var/tor:/bin/false >root/etc/passwd
printf '%s\n' root:x:0: tor:x:1: >root/etc/group
install -m 644 -t root/etc "$RECIPE/torrc" "$RECIPE/firewall.nft"
install -m 755 "$RECIPE/init" root/init
install -m 755 "$RECIPE/start-tor.sh" root/bin/lacuna-tor
install -m 755 "$RECIPE/lacuna-agent" root/bin/
pack_initrd root
ln "$DEBIAN/vmlinux" kernel
