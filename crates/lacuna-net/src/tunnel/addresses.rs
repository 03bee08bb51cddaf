//! Exchanges the guest's addresses for the tunnel's. So a guest is configured as it is with NAT, and
//! does not learn the addresses that name the user to the peer.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use smoltcp::wire::{IpProtocol, Ipv4Packet, checksum};

use crate::icmp;
use crate::link::GUEST;
use crate::packet::{Header, Packet, write_address};

/// With more remote addresses than this, all are forgotten, and learnt again.
const MAX_CORRESPONDENTS: usize = 16 << 10;

pub struct Addresses {
    /// The tunnel's IPv4 address, and its IPv6 address.
    tunnels: [Option<IpAddr>; 2],
    /// Which of its IPv6 addresses the guest last used: toward each remote one, and at all.
    used_toward: BTreeMap<IpAddr, IpAddr>,
    last_used: Option<IpAddr>,
}

#[derive(Clone, Copy)]
enum Side {
    Source,
    Destination,
}

impl Addresses {
    pub fn new(addresses: &[IpAddr]) -> Self {
        let first = |is_ipv6| addresses.iter().copied().find(|it| it.is_ipv6() == is_ipv6);
        Self { tunnels: [false, true].map(first), used_toward: BTreeMap::new(), last_used: None }
    }

    pub fn has_ipv6(&self) -> bool {
        self.tunnels[1].is_some()
    }

    pub fn forget_guest(&mut self) {
        (self.used_toward, self.last_used) = (BTreeMap::new(), None);
    }

    pub fn tunnels_like(&self, address: IpAddr) -> Option<IpAddr> {
        self.tunnels[usize::from(address.is_ipv6())]
    }

    /// Returns the header for the tunnel. The payload's checksum is then wrong.
    pub fn outward(&mut self, packet: &mut Packet) -> Option<Header> {
        let Header { source, destination, .. } = packet.header;
        let tunnels = self.tunnels_like(source)?;
        if source.is_ipv6() {
            if self.used_toward.len() == MAX_CORRESPONDENTS {
                self.used_toward.clear();
            }
            self.used_toward.insert(destination, source);
            self.last_used = Some(source);
        }
        if let Some(quote) = quote(packet) {
            readdress(quote, Side::Destination, tunnels);
        }
        Some(Header { source: tunnels, ..packet.header })
    }

    /// Returns the header for the guest, if the packet is for it. It may be a fragment.
    pub fn inward(&self, packet: &mut Packet) -> Option<Header> {
        let old = packet.header;
        self.tunnels_like(old.destination).filter(|&tunnels| tunnels == old.destination)?;
        let guests = if old.source.is_ipv4() {
            GUEST.into()
        } else {
            let quoted = quote(packet).and_then(|quote| quote[24..].first_chunk::<16>().copied());
            let remote = quoted.map_or(old.source, |octets| Ipv6Addr::from(octets).into());
            self.used_toward.get(&remote).copied().or(self.last_used)?
        };
        // The hop limit drops as at any router, so that the peer cannot pose as a neighbour on the link.
        let new = Header { destination: guests, hop_limit: old.hop_limit.checked_sub(1)?, ..old };
        if let Some(quote) = quote(packet) {
            readdress(quote, Side::Source, guests);
            new.fill_checksum(packet.payload_mut());
        } else if old.fragment.is_none_or(|fragment| fragment.offset == 0) {
            adjust_checksum(&old, &new, packet.payload_mut());
        }
        Some(new)
    }
}

/// The packet that an ICMP error is about, if its header is there.
fn quote<'a>(packet: &'a mut Packet) -> Option<&'a mut [u8]> {
    let header = packet.header;
    let is_error = header.fragment.is_none() && icmp::is_error(&header, packet.payload());
    packet.payload_mut().get_mut(8..).filter(|quote| is_error && quote.len() >= header.len())
}

fn readdress(quote: &mut [u8], side: Side, address: IpAddr) {
    let (first, len) = if address.is_ipv4() { (12, 4) } else { (8, 16) };
    write_address(address, &mut quote[first + len * side as usize..]);
    if address.is_ipv4() && usize::from(quote[0] & 0xf) * 4 <= quote.len() {
        Ipv4Packet::new_unchecked(quote).fill_checksum();
    }
}

/// By RFC 1624, which needs only the first fragment.
fn adjust_checksum(old: &Header, new: &Header, payload: &mut [u8]) -> Option<()> {
    let field = payload.get_mut(old.checksum_offset()?..)?.first_chunk_mut::<2>()?;
    let is_udp = old.protocol == IpProtocol::Udp;
    let before = Some(u16::from_be_bytes(*field)).filter(|&sum| sum != 0 || !is_udp)?;
    let after = !checksum::combine(&[!before, !old.sum(0), new.sum(0)]);
    *field = if after == 0 && is_udp { [0xff; 2] } else { after.to_be_bytes() };
    Some(())
}
