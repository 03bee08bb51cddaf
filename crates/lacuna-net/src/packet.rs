//! IPv4 and IPv6 headers behind one type, and the checksums that depend on them.

use std::net::IpAddr;

use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv6Packet, checksum};

/// What a router passes on. IPv4's options and IPv6's flow label are not among it.
#[derive(Clone, Copy, PartialEq)]
pub struct Header {
    /// The two addresses are of the same IP version.
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: IpProtocol,
    pub hop_limit: u8,
    pub class: u8,
    pub id: u32,
    pub may_fragment: bool,
    pub fragment: Option<Fragment>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Fragment {
    pub offset: usize,
    pub has_more: bool,
}

/// Its bytes begin with the header as [`Header::write`] gives it.
pub struct Packet<'a> {
    pub header: Header,
    pub bytes: &'a mut [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        let (header, start, end) = parse_header(bytes)?;
        let bytes = bytes.get_mut(start.checked_sub(header.len())?..end)?;
        header.write(bytes);
        Some(Self { header, bytes })
    }

    pub fn payload(&self) -> &[u8] {
        &self.bytes[self.header.len()..]
    }

    pub fn payload_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.header.len()..]
    }
}

/// Returns the header, and where the payload starts and ends.
pub fn parse_header(bytes: &[u8]) -> Option<(Header, usize, usize)> {
    match bytes.first()? >> 4 {
        4 => parse_ipv4(bytes),
        6 => parse_ipv6(bytes),
        _ => None,
    }
}

fn parse_ipv4(bytes: &[u8]) -> Option<(Header, usize, usize)> {
    let packet = Ipv4Packet::new_checked(bytes).ok()?;
    let (offset, has_more) = (packet.frag_offset().into(), packet.more_frags());
    let header = Header {
        source: packet.src_addr().into(),
        destination: packet.dst_addr().into(),
        protocol: packet.next_header(),
        hop_limit: packet.hop_limit(),
        class: bytes[1],
        id: packet.ident().into(),
        may_fragment: !packet.dont_frag(),
        fragment: (offset != 0 || has_more).then_some(Fragment { offset, has_more }),
    };
    Some((header, packet.header_len().into(), packet.total_len().into()))
}

fn parse_ipv6(bytes: &[u8]) -> Option<(Header, usize, usize)> {
    let packet = Ipv6Packet::new_checked(bytes).ok()?;
    let (source, destination) = (packet.src_addr().into(), packet.dst_addr().into());
    let mut header = Header {
        hop_limit: packet.hop_limit(),
        class: packet.traffic_class(),
        ..Header::new(source, destination, packet.next_header())
    };
    if header.protocol == IpProtocol::Ipv6Frag {
        let &[protocol, _, high, low, id @ ..] = packet.payload().first_chunk::<8>()?;
        let offset = u16::from_be_bytes([high, low & !7]).into();
        header.fragment = Some(Fragment { offset, has_more: low & 1 != 0 });
        (header.protocol, header.id) = (protocol.into(), u32::from_be_bytes(id));
    }
    Some((header, header.len(), packet.total_len()))
}

impl Header {
    pub fn new(source: IpAddr, destination: IpAddr, protocol: IpProtocol) -> Self {
        Self {
            source,
            destination,
            protocol,
            hop_limit: 64,
            class: 0,
            id: 0,
            may_fragment: false,
            fragment: None,
        }
    }

    pub fn reply(&self) -> Self {
        Self::new(self.destination, self.source, self.protocol)
    }

    pub fn len(&self) -> usize {
        match (self.source, self.fragment) {
            (IpAddr::V4(_), _) => 20,
            (_, None) => 40,
            _ => 48,
        }
    }

    /// The most that a packet of this version can carry.
    pub fn max_payload(&self) -> usize {
        usize::from(u16::MAX) - if self.source.is_ipv4() { 20 } else { 0 }
    }

    /// The ICMP of this packet's version.
    pub fn icmp(&self) -> IpProtocol {
        if self.source.is_ipv4() { IpProtocol::Icmp } else { IpProtocol::Icmpv6 }
    }

    /// `bytes` is the whole packet.
    pub fn write(&self, bytes: &mut [u8]) {
        let place = self.fragment.map_or(0, |it| it.offset);
        let has_more = self.fragment.is_some_and(|it| it.has_more);
        let (protocol, id) = (self.protocol.into(), self.id.to_be_bytes());
        if self.source.is_ipv4() {
            let [high, low] = two_bytes(bytes.len());
            let flags = usize::from(!self.may_fragment) << 14 | usize::from(has_more) << 13;
            let place = two_bytes(flags | (place / 8));
            bytes[..6].copy_from_slice(&[0x45, self.class, high, low, id[2], id[3]]);
            bytes[6..12].copy_from_slice(&[place[0], place[1], self.hop_limit, protocol, 0, 0]);
            write_address(self.source, &mut bytes[12..]);
            write_address(self.destination, &mut bytes[16..]);
            Ipv4Packet::new_unchecked(bytes).fill_checksum();
            return;
        }
        let [high, low] = two_bytes(bytes.len() - 40);
        bytes[..4].copy_from_slice(&[0x60 | self.class >> 4, self.class << 4, 0, 0]);
        bytes[4..8].copy_from_slice(&[high, low, protocol, self.hop_limit]);
        write_address(self.source, &mut bytes[8..]);
        write_address(self.destination, &mut bytes[24..]);
        if self.fragment.is_some() {
            let [high, low] = two_bytes(place | usize::from(has_more));
            bytes[6] = IpProtocol::Ipv6Frag.into();
            bytes[40..44].copy_from_slice(&[protocol, 0, high, low]);
            bytes[44..48].copy_from_slice(&id);
        }
    }

    /// Where the payload has its checksum, if its protocol is known.
    pub fn checksum_offset(&self) -> Option<usize> {
        match self.protocol {
            IpProtocol::Tcp => Some(16),
            IpProtocol::Udp => Some(6),
            protocol => (protocol == self.icmp()).then_some(2),
        }
    }

    /// This header's share of the checksum of a payload.
    pub fn sum(&self, payload_len: usize) -> u16 {
        if self.protocol == IpProtocol::Icmp {
            return 0;
        }
        let (source, destination) = (self.source.into(), self.destination.into());
        let len = u16::from_be_bytes(two_bytes(payload_len)).into();
        checksum::pseudo_header(&source, &destination, self.protocol, len)
    }

    /// `payload` must be whole, and not a fragment.
    pub fn fill_checksum(&self, payload: &mut [u8]) {
        let sum = self.sum(payload.len()).to_be_bytes();
        if let Some(offset) = self.checksum_offset()
            && let Some(field) = payload.get_mut(offset..offset + 2)
        {
            field.copy_from_slice(&sum);
            complete_checksum(payload, offset);
        }
    }
}

/// Replaces the partial sum at `offset` with the checksum of all the bytes.
pub fn complete_checksum(bytes: &mut [u8], offset: usize) {
    // In UDP, zero would mean that there is none.
    let sum = Some(!checksum::data(bytes)).filter(|&sum| sum != 0).unwrap_or(0xffff);
    if let Some(field) = bytes.get_mut(offset..offset + 2) {
        field.copy_from_slice(&sum.to_be_bytes());
    }
}

pub fn write_address(address: IpAddr, bytes: &mut [u8]) {
    match address {
        IpAddr::V4(address) => bytes[..4].copy_from_slice(&address.octets()),
        IpAddr::V6(address) => bytes[..16].copy_from_slice(&address.octets()),
    }
}

/// A length as a header holds it.
pub fn two_bytes(len: usize) -> [u8; 2] {
    u16::try_from(len).unwrap_or(u16::MAX).to_be_bytes()
}

pub fn udp_header(source_port: u16, destination_port: u16, data_len: usize) -> [u8; 8] {
    let fields =
        [source_port.to_be_bytes(), destination_port.to_be_bytes(), two_bytes(8 + data_len)];
    std::array::from_fn(|index| fields.as_flattened().get(index).copied().unwrap_or(0))
}

/// A UDP payload's ports, source first, and its data.
pub fn parse_udp(payload: &[u8]) -> Option<([u16; 2], &[u8])> {
    let packet = smoltcp::wire::UdpPacket::new_checked(payload).ok()?;
    Some(([packet.src_port(), packet.dst_port()], packet.payload()))
}
