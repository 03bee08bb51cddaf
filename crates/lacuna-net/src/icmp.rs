//! Errors and echoes, in both versions of ICMP.

use std::net::IpAddr;

use crate::link::GATEWAY;
use crate::outbox::Outbox;
use crate::packet::{Header, Packet};

/// How much of a packet an error quotes.
const QUOTED: usize = 128;

#[derive(Clone, Copy)]
pub enum IcmpError {
    NoRoute,
    NoHost,
    NoPort,
    Forbidden,
    TooBig { mtu: u16 },
}

pub fn is_error(header: &Header, payload: &[u8]) -> bool {
    let is_first = header.fragment.is_none_or(|it| it.offset == 0);
    let kind = payload.first().filter(|_| is_first && header.protocol == header.icmp());
    kind.is_some_and(|kind| match header.source {
        IpAddr::V4(_) => [3, 4, 5, 11, 12].contains(kind),
        IpAddr::V6(_) => *kind < 128,
    })
}

/// Tells the guest why a packet of its own, which begins with `bytes`, went nowhere.
pub fn report(error: IcmpError, header: &Header, bytes: &[u8], outbox: &mut Outbox) {
    if is_error(header, &bytes[header.len()..]) {
        return;
    }
    let (ipv4, ipv6, mtu) = match error {
        IcmpError::NoRoute => ([3, 0], [1, 0], 0),
        IcmpError::NoHost => ([3, 1], [1, 3], 0),
        IcmpError::NoPort => ([3, 3], [1, 4], 0),
        IcmpError::Forbidden => ([3, 13], [1, 1], 0),
        IcmpError::TooBig { mtu } => ([3, 4], [2, 0], mtu),
    };
    let (gateway, kind) = match header.source {
        IpAddr::V4(_) => (GATEWAY.0.into(), ipv4),
        IpAddr::V6(_) => (GATEWAY.1.into(), ipv6),
    };
    let source = if matches!(error, IcmpError::NoPort) { header.destination } else { gateway };
    let quote = &bytes[..bytes.len().min(QUOTED)];
    let mut message = [&kind[..], &[0; 4], &mtu.to_be_bytes(), quote].concat();
    outbox.send(&Header::new(source, header.source, header.icmp()), &mut message);
}

/// The identifier of an echo request.
pub fn echo_id(packet: &Packet) -> Option<u16> {
    let request = if packet.header.source.is_ipv4() { 8 } else { 128 };
    let &[kind, code, _, _, high, low, _, _] = packet.payload().first_chunk()?;
    (packet.header.protocol == packet.header.icmp() && [kind, code] == [request, 0])
        .then_some(u16::from_be_bytes([high, low]))
}

pub fn answer_echo(request: &mut Packet, outbox: &mut Outbox) {
    let header = request.header.reply();
    request.payload_mut()[0] = if header.source.is_ipv4() { 0 } else { 129 };
    outbox.send(&header, request.payload_mut());
}
