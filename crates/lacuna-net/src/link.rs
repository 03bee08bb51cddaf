//! The addresses between a guest and its gateway. Every session has the same, so they tell nothing
//! about the host. The IPv4 range is small and unusual, since it hides any real one like it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

pub const IPV4: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 77, 0), 29);
pub const IPV6: Ipv6Net =
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd6c, 0x6163, 0x756e, 0, 0, 0, 0, 0), 64);
pub const GUEST: Ipv4Addr = ipv4(2);
pub const GATEWAY: (Ipv4Addr, Ipv6Addr) = both(1);
/// With NAT, they stand for the host's name servers of the moment, in turn.
pub const NAME_SERVERS: [(Ipv4Addr, Ipv6Addr); 3] = [both(3), both(4), both(5)];

/// QEMU's user network, in which some guests have fixed addresses, with its router and its name server.
pub const QEMU: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 2, 0), 24);
const QEMU_ALIASES: [(Ipv4Addr, Ipv4Addr); 2] =
    [(Ipv4Addr::new(10, 0, 2, 2), GATEWAY.0), (Ipv4Addr::new(10, 0, 2, 3), NAME_SERVERS[0].0)];

pub(crate) const ROUTER: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);
pub(crate) const GATEWAY_MAC: [u8; 6] = [0x02, 0x6c, 0x61, 0x63, 0x75, 0x6e];
pub(crate) const ETHERNET_MTU: u16 = 1500;

const fn ipv4(host: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(IPV4.addr().to_bits() + host)
}

const fn both(host: u32) -> (Ipv4Addr, Ipv6Addr) {
    (ipv4(host), Ipv6Addr::from_bits(IPV6.addr().to_bits() + host as u128))
}

pub(crate) fn is_either(pair: (Ipv4Addr, Ipv6Addr), address: IpAddr) -> bool {
    address == pair.0 || address == pair.1
}

pub(crate) fn is_name_server(address: IpAddr) -> bool {
    NAME_SERVERS.into_iter().any(|pair| is_either(pair, address))
}

/// Whether the gateway answers for it.
pub(crate) fn is_gateways(address: IpAddr) -> bool {
    address == ROUTER || is_either(GATEWAY, address) || is_name_server(address)
}

pub(crate) fn contains(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => IPV4.contains(&address),
        IpAddr::V6(address) => IPV6.contains(&address),
    }
}

/// A guest chooses its own IPv6 addresses.
pub(crate) fn is_guests(address: IpAddr) -> bool {
    address == GUEST || address.is_ipv6() && contains(address) && !is_gateways(address)
}

pub(crate) fn is_qemu_guests(address: IpAddr) -> bool {
    let is_alias = QEMU_ALIASES.iter().any(|(alias, _)| address == *alias);
    matches!(address, IpAddr::V4(it) if QEMU.contains(&it)) && !is_alias
}

/// What `destination` stands for. To any other guest, an address in [`QEMU`] is a real one.
pub(crate) fn unaliased(source: IpAddr, destination: IpAddr) -> IpAddr {
    let alias = QEMU_ALIASES.iter().find(|(it, _)| destination == *it && is_qemu_guests(source));
    alias.map_or(destination, |&(_, own)| own.into())
}
