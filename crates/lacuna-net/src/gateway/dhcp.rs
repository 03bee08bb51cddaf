//! A DHCP server with one address to give (RFC 2131).

use std::net::{IpAddr, Ipv4Addr};

use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType, DhcpOption, DhcpPacket, DhcpRepr,
    IpProtocol,
};

use super::LinkConfig;
use crate::link::{GATEWAY, GUEST, IPV4};
use crate::outbox::Outbox;
use crate::packet::{Header, Packet, parse_udp, udp_header};

const LEASE_SECONDS: u32 = 24 * 60 * 60;
/// Old clients drop a shorter message.
const BOOTP_SIZE: usize = 300;

const NAME_SERVERS: u8 = 6;
const MTU: u8 = 26;
const REQUESTED_ADDRESS: u8 = 50;
const MESSAGE_TYPE: u8 = 53;
const CLIENT_ID: u8 = 61;

pub fn request<'a>(packet: &'a Packet) -> Option<DhcpPacket<&'a [u8]>> {
    let to = packet.header.destination;
    if packet.header.protocol != IpProtocol::Udp || to != Ipv4Addr::BROADCAST && to != GATEWAY.0 {
        return None;
    }
    let (_, data) =
        parse_udp(packet.payload()).filter(|([_, port], _)| *port == DHCP_SERVER_PORT)?;
    DhcpPacket::new_checked(data).ok()
}

/// smoltcp's parser is not used, since it refuses a client whose identifier is not its MAC address.
pub fn answer(request: DhcpPacket<&[u8]>, offer: &LinkConfig, outbox: &mut Outbox) -> Option<()> {
    let option = |kind| request.options().find(|option| option.kind == kind);
    let wanted = option(REQUESTED_ADDRESS).and_then(|option| option.data.first_chunk().copied());
    let message_type = match (*option(MESSAGE_TYPE)?.data.first()?).into() {
        DhcpMessageType::Discover => DhcpMessageType::Offer,
        DhcpMessageType::Request if wanted.map_or(request.client_ip(), Into::into) == GUEST => {
            DhcpMessageType::Ack
        }
        DhcpMessageType::Request => DhcpMessageType::Nak,
        _ => return None,
    };
    let is_granted = message_type != DhcpMessageType::Nak;
    let ipv4 = offer.name_servers.iter().filter_map(|server| match server {
        IpAddr::V4(server) => Some(server.octets()),
        IpAddr::V6(_) => None,
    });
    let (name_servers, mtu) = (ipv4.take(3).flatten().collect::<Vec<_>>(), offer.mtu.to_be_bytes());
    let options: Vec<_> = [(NAME_SERVERS, &name_servers[..]), (MTU, &mtu)]
        .into_iter()
        .filter(|(_, data)| is_granted && !data.is_empty())
        .map(|(kind, data)| DhcpOption { kind, data })
        .chain(option(CLIENT_ID))
        .collect();
    let reply = DhcpRepr {
        message_type,
        transaction_id: request.transaction_id(),
        secs: 0,
        client_hardware_address: request.client_hardware_address(),
        client_ip: Ipv4Addr::UNSPECIFIED,
        your_ip: if is_granted { GUEST } else { Ipv4Addr::UNSPECIFIED },
        server_ip: Ipv4Addr::UNSPECIFIED,
        router: is_granted.then_some(GATEWAY.0),
        subnet_mask: is_granted.then_some(IPV4.netmask()),
        relay_agent_ip: Ipv4Addr::UNSPECIFIED,
        broadcast: false,
        requested_ip: None,
        client_identifier: None,
        server_identifier: Some(GATEWAY.0),
        parameter_request_list: None,
        dns_servers: None,
        max_size: None,
        lease_duration: is_granted.then_some(LEASE_SECONDS),
        renew_duration: None,
        rebind_duration: None,
        additional_options: &options,
    };
    let mut data = vec![0; reply.buffer_len().max(BOOTP_SIZE)];
    reply.emit(&mut DhcpPacket::new_unchecked(&mut data)).ok()?;
    // A client that renews may listen only on its own address.
    let to = if is_granted && request.client_ip() == GUEST { GUEST } else { Ipv4Addr::BROADCAST };
    let udp = udp_header(DHCP_SERVER_PORT, DHCP_CLIENT_PORT, data.len());
    let header = Header::new(GATEWAY.0.into(), to.into(), IpProtocol::Udp);
    outbox.send(&header, &mut [&udp[..], &data].concat());
    Some(())
}
