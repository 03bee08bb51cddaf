//! Which destinations a guest may reach through the host's sockets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use ipnet::{Ipv4Net, Ipv6Net};
use lacuna_protocol::network::{HostNetworks, NameServer, NatRanges};
use parking_lot::RwLock;

use crate::link::{self, GATEWAY, NAME_SERVERS};

const fn ipv4(first: u8, second: u8, len: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(first, second, 0, 0), len)
}

const fn ipv6(first: u16, second: u16, len: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), len)
}

/// Private, shared by a carrier or a VPN, link-local, for protocols' own use, or reserved.
const NOT_PUBLIC: [Ipv4Net; 7] = [
    ipv4(10, 0, 8),
    ipv4(100, 64, 10),
    ipv4(169, 254, 16),
    ipv4(172, 16, 12),
    ipv4(192, 0, 24),
    ipv4(192, 168, 16),
    ipv4(240, 0, 4),
];
const GLOBAL: Ipv6Net = ipv6(0x2000, 0, 3);
/// These carry an IPv4 address, to which a relay passes the packet on.
const NAT64: Ipv6Net = ipv6(0x64, 0xff9b, 96);
const SIX_TO_FOUR: Ipv6Net = ipv6(0x2002, 0, 16);
const TEREDO: Ipv6Net = ipv6(0x2001, 0, 32);

#[derive(Clone, Default)]
pub struct NatPolicy {
    pub ranges: NatRanges,
    pub host_networks: Arc<RwLock<HostNetworks>>,
}

impl NatPolicy {
    /// Where the host sends what the guest addressed to `wanted`, if anywhere. The gateway's address
    /// stands for the host's loopback.
    pub fn destination(&self, wanted: SocketAddr) -> Option<SocketAddr> {
        let address = wanted.ip();
        if let Some(index) = NAME_SERVERS.iter().position(|&pair| link::is_either(pair, address)) {
            let servers = &self.host_networks.read().name_servers;
            let server = servers.iter().cycle().nth(index)?;
            return (wanted.port() == NameServer::PORT).then(|| server.socket_address());
        }
        let address = match address {
            _ if address == GATEWAY.0 => Ipv4Addr::LOCALHOST.into(),
            _ if address == GATEWAY.1 => Ipv6Addr::LOCALHOST.into(),
            _ if is_never_on_a_wire(address) => return None,
            _ => address,
        };
        let is_open =
            self.is_named(address) || !self.ranges.closes_the_rest && self.is_public(address);
        is_open.then_some(SocketAddr::new(address, wanted.port()))
    }

    fn is_named(&self, address: IpAddr) -> bool {
        self.ranges.named.iter().any(|network| network.contains(&address))
    }

    fn is_public(&self, address: IpAddr) -> bool {
        let inner = |bits: u128| {
            let [.., a, b, c, d] = bits.to_be_bytes();
            let address = IpAddr::from([a, b, c, d]);
            !is_never_on_a_wire(address) && self.is_public(address)
        };
        let is_hosts = self.host_networks.read().networks.iter().any(|it| it.contains(&address));
        !is_hosts
            && !address.is_loopback()
            && match address {
                IpAddr::V4(it) => !NOT_PUBLIC.iter().any(|network| network.contains(&it)),
                IpAddr::V6(it) if NAT64.contains(&it) => inner(it.to_bits()),
                IpAddr::V6(it) if SIX_TO_FOUR.contains(&it) => inner(it.to_bits() >> 80),
                IpAddr::V6(it) => GLOBAL.contains(&it) && !TEREDO.contains(&it),
            }
    }
}

/// A socket would take most of these for the host itself, or for an address of the other version.
fn is_never_on_a_wire(address: IpAddr) -> bool {
    address.is_multicast()
        || address.is_loopback()
        || match address {
            IpAddr::V4(it) => it.octets()[0] == 0 || it.is_broadcast(),
            IpAddr::V6(it) => it.to_ipv4().is_some(),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(named: &[&str]) -> NatPolicy {
        let networks =
            |list: &[&str]| list.iter().map(|it| it.parse().unwrap()).collect::<Vec<_>>();
        let servers = ["192.168.1.1", "192.0.2.9"].map(|it| it.parse::<IpAddr>().unwrap().into());
        let host_networks = HostNetworks {
            networks: networks(&["198.51.100.7/24", "2001:db8:1::7/64"]),
            name_servers: servers.into(),
        };
        let ranges = NatRanges { named: networks(named), closes_the_rest: false };
        NatPolicy { ranges, host_networks: Arc::new(host_networks.into()) }
    }

    fn destination(policy: &NatPolicy, address: &str, port: u16) -> Option<String> {
        let wanted = SocketAddr::new(address.parse().unwrap(), port);
        policy.destination(wanted).map(|it| it.ip().to_string())
    }

    #[test]
    fn public_addresses_are_open() {
        for address in
            ["192.0.2.1", "172.32.0.1", "2001:db8:2::1", "64:ff9b::c000:201", "2002:c000:201::1"]
        {
            assert_eq!(destination(&policy(&[]), address, 80).as_deref(), Some(address));
        }
    }

    #[test]
    fn the_host_and_its_networks_are_closed_in_every_spelling() {
        let ipv4 = "0.0.0.0 0.1.2.3 127.0.0.1 127.9.9.9 10.0.0.1 100.64.0.1 169.254.0.9 172.31.0.1
            192.168.1.1 198.51.100.7 198.51.100.200 224.0.0.1 255.255.255.255 10.213.77.1";
        for address in ipv4.split_whitespace() {
            let [a, b, c, d] = address.parse::<Ipv4Addr>().unwrap().octets();
            let six_to_four = format!("2002:{a:x}{b:02x}:{c:x}{d:02x}::1");
            let prefixes = ["", "::", "::ffff:", "::ffff:0:", "64:ff9b::", "64:ff9b:1::", "2001::"];
            for spelling in prefixes.map(|it| format!("{it}{address}")).iter().chain([&six_to_four])
            {
                assert_eq!(destination(&policy(&[]), spelling, 53), None, "{spelling}");
            }
        }
        for address in
            "::1 fe80::1 fec0::1 fd00::1 ff02::1 2001:db8:1::9 fd6c:6163:756e::1".split(' ')
        {
            assert_eq!(destination(&policy(&[]), address, 53), None, "{address}");
        }
    }

    #[test]
    fn a_named_range_opens_only_its_own_spelling() {
        let policy = policy(&["192.168.1.0/24", "::/1"]);
        assert_eq!(destination(&policy, "192.168.1.5", 80).unwrap(), "192.168.1.5");
        for address in
            ["192.168.2.5", "::ffff:192.168.2.5", "::ffff:127.0.0.1", "::", "10.213.77.1"]
        {
            assert_eq!(destination(&policy, address, 80), None, "{address}");
        }
        assert_eq!(destination(&policy, "fd6c:6163:756e::1", 80).unwrap(), "::1");
    }

    #[test]
    fn name_servers_are_open_only_on_their_port() {
        let policy = policy(&[]);
        assert_eq!(destination(&policy, "10.213.77.3", 53).unwrap(), "192.168.1.1");
        assert_eq!(destination(&policy, "fd6c:6163:756e::4", 53).unwrap(), "192.0.2.9");
        assert_eq!(destination(&policy, "10.213.77.3", 80), None);
        assert_eq!(destination(&policy, "10.213.77.5", 53).unwrap(), "192.168.1.1");
        policy.host_networks.write().name_servers.clear();
        assert_eq!(destination(&policy, "10.213.77.3", 53), None);
    }

    #[test]
    fn a_limit_closes_the_rest() {
        let mut policy = policy(&["192.0.2.0/24"]);
        policy.ranges.closes_the_rest = true;
        assert_eq!(destination(&policy, "192.0.2.1", 443).unwrap(), "192.0.2.1");
        assert_eq!(destination(&policy, "203.0.113.1", 443), None);
    }
}
