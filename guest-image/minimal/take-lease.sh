#!/bin/sh
# udhcpc calls this, with a lease in the environment.
[ "$1" = bound ] || exit 0
ip -4 address flush dev eth0
ip link set eth0 mtu "${mtu:-1500}"
ip address add "${ip:?}/${mask:?}" dev eth0
[ -z "${router:-}" ] || ip route add default via "${router%% *}"
for server in ${dns:-}; do
    echo "nameserver $server"
done >/etc/resolv.conf
