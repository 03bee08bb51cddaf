# shellcheck shell=sh
# Makes a lab the router, the neighbour and every server of another. It has no way out.
#   192.168.7.1, 2001:db8:7::1     on the wire, with DHCP, router advertisements and DNS
#   203.0.113.1, 2001:db8:5::1     the servers, which every name under .test has as its addresses
#   2001:db8:6::/64                more addresses of theirs
#   $STATE/tunnel.conf             a wg-quick file for its WireGuard, which is Linux's own
/emulated/busybox modprobe -a virtio_net wireguard sch_netem
ip link set lo up
ip link set eth0 up
ip address add 192.168.7.1/24 dev eth0
ip address add 2001:db8:7::1/64 dev eth0 nodad
ip address add 203.0.113.1 dev lo
ip address add 2001:db8:5::1 dev lo nodad
ip route add local 2001:db8:6::/64 dev lo
sysctl -q net.ipv4.icmp_ratelimit=0 net.ipv6.icmp.ratelimit=0 net.ipv6.conf.all.forwarding=1

cd /tmp || exit
umask 077
for key in ours theirs shared; do
    wg genkey >$key
done
ip link add wg0 type wireguard
wg set wg0 listen-port 51820 private-key ours \
    peer "$(wg pubkey <theirs)" preshared-key shared allowed-ips 10.64.0.2,fc00:64::2
ip link set wg0 up
ip route add 10.64.0.2 dev wg0
ip route add fc00:64::2 dev wg0
cat >"$STATE/tunnel.conf" <<END
[Interface]
PrivateKey = $(cat theirs)
Address = 10.64.0.2/32, fc00:64::2/128
DNS = 203.0.113.1
PostUp = touch /tmp/hook-ran

[Peer]
PublicKey = $(wg pubkey <ours)
PresharedKey = $(cat shared)
AllowedIPs = 0.0.0.0/0, ::/0
Endpoint = 192.168.7.1:51820
END

dnsmasq --conf-file=/dev/null --no-resolv --no-hosts --user=root --pid-file --leasefile-ro --no-ping \
    --address=/test/203.0.113.1 --address=/test/2001:db8:5::1 --dhcp-range=192.168.7.50,192.168.7.250 \
    --dhcp-range=2001:db8:7::,ra-only
setsid lacuna-lab-probe serve 203.0.113.1 2001:db8:5::1 </dev/null >/dev/null 2>&1 &
until ss -uanH | grep -q '5::1]:7 '; do
    sleep 0.2
done
