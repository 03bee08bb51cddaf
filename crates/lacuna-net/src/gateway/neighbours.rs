//! ARP, and IPv6's neighbour and router discovery (RFC 4861, RFC 8106).

use std::net::{IpAddr, Ipv6Addr};

use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetProtocol, IPV6_LINK_LOCAL_ALL_NODES,
    IpProtocol,
};

use super::LinkConfig;
use crate::Offload;
use crate::link::{GATEWAY, GATEWAY_MAC, GUEST, IPV6, ROUTER, is_gateways, unaliased};
use crate::outbox::Outbox;
use crate::packet::{Header, Packet};

const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

const SOURCE_MAC: u8 = 1;
const TARGET_MAC: u8 = 2;
const PREFIX: u8 = 3;
const MTU: u8 = 5;
const NAME_SERVER: u8 = 25;

const FOR_EVER: &[u8] = &[0xff; 4];

pub fn answer_arp(request: &[u8], outbox: &mut Outbox) -> Option<()> {
    let ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Request,
        source_hardware_addr,
        source_protocol_addr,
        target_protocol_addr,
        ..
    } = ArpRepr::parse(&ArpPacket::new_checked(request).ok()?).ok()?
    else {
        return None;
    };
    let target = unaliased(source_protocol_addr.into(), target_protocol_addr.into());
    let reply = is_gateways(target).then_some(ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Reply,
        source_hardware_addr: EthernetAddress(GATEWAY_MAC),
        source_protocol_addr: target_protocol_addr,
        target_hardware_addr: source_hardware_addr,
        target_protocol_addr: source_protocol_addr,
    })?;
    send_arp(reply, outbox);
    Some(())
}

/// A guest that has sent nothing yet, as after a restore, ignores TCP until its answer has told its MAC address.
pub fn ask_for_guest(outbox: &mut Outbox) {
    if EthernetAddress(outbox.guest_mac).is_broadcast() {
        let request = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_hardware_addr: EthernetAddress(GATEWAY_MAC),
            source_protocol_addr: GATEWAY.0,
            target_hardware_addr: EthernetAddress::default(),
            target_protocol_addr: GUEST,
        };
        send_arp(request, outbox);
    }
}

fn send_arp(message: ArpRepr, outbox: &mut Outbox) {
    outbox.push_frame(message.buffer_len(), |bytes| {
        message.emit(&mut ArpPacket::new_unchecked(bytes));
        (EthernetProtocol::Arp, Offload::default(), ())
    });
}

fn is_message(packet: &Packet, kind: u8) -> bool {
    packet.header.source.is_ipv6()
        && packet.header.protocol == IpProtocol::Icmpv6
        && packet.payload().first() == Some(&kind)
}

pub fn is_router_solicitation(packet: &Packet) -> bool {
    is_message(packet, ROUTER_SOLICITATION)
}

/// The address of the gateway's that a packet asks for.
pub fn solicited(packet: &Packet) -> Option<Ipv6Addr> {
    let target = Ipv6Addr::from(*packet.payload().get(8..)?.first_chunk::<16>()?);
    (is_message(packet, NEIGHBOUR_SOLICITATION) && is_gateways(target.into())).then_some(target)
}

pub fn advertise(target: Ipv6Addr, asker: IpAddr, outbox: &mut Outbox) {
    const IS_ROUTER: u8 = 0xa0;
    const WAS_ASKED: u8 = 0x40;
    // An asker that has no address yet is checking whether this one is free.
    let (to, flags) = match asker.is_unspecified() {
        true => (IPV6_LINK_LOCAL_ALL_NODES.into(), IS_ROUTER),
        false => (asker, IS_ROUTER | WAS_ASKED),
    };
    let start = [NEIGHBOUR_ADVERTISEMENT, 0, 0, 0, flags, 0, 0, 0];
    let message = [&start[..], &target.octets(), &[TARGET_MAC, 1], &GATEWAY_MAC].concat();
    send(target, to, message, outbox);
}

pub fn advertise_router(offer: &LinkConfig, outbox: &mut Outbox) {
    const ON_LINK_AND_AUTONOMOUS: u8 = 0xc0;
    let mut message = [
        // The router's lifetime is the longest that there is, 18 hours.
        &[ROUTER_ADVERTISEMENT, 0, 0, 0, 64, 0, 0xff, 0xff][..],
        &[0; 8],
        &[SOURCE_MAC, 1],
        &GATEWAY_MAC,
        &[MTU, 1, 0, 0],
        &u32::from(offer.mtu).to_be_bytes(),
        &[PREFIX, 4, IPV6.prefix_len(), ON_LINK_AND_AUTONOMOUS],
        FOR_EVER,
        FOR_EVER,
        &[0; 4],
        &IPV6.addr().octets(),
    ]
    .concat();
    for server in offer.name_servers.iter().filter(|server| server.is_ipv6()).take(3) {
        if let IpAddr::V6(server) = server {
            message.extend([&[NAME_SERVER, 3, 0, 0], FOR_EVER, &server.octets()].concat());
        }
    }
    send(ROUTER, IPV6_LINK_LOCAL_ALL_NODES.into(), message, outbox);
}

fn send(from: Ipv6Addr, to: IpAddr, mut message: Vec<u8>, outbox: &mut Outbox) {
    let header = Header { hop_limit: 255, ..Header::new(from.into(), to, IpProtocol::Icmpv6) };
    outbox.send(&header, &mut message);
}
