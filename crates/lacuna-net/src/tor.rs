//! A session's end of its link to the Tor gateway. It configures the guest, and refuses what Tor cannot carry, even
//! while the gateway is not up. The gateway's own firewall does not rely on that.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use lacuna_protocol::network::NameServer;
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetProtocol, IpProtocol};

use crate::bridge::{BridgePort, LARGEST, RETRY};
use crate::gateway::{Gateway, LinkConfig, Uplink};
use crate::icmp::{self, IcmpError};
use crate::link::{ETHERNET_MTU, GATEWAY_MAC, GUEST, NAME_SERVERS};
use crate::outbox::Outbox;
use crate::packet::{Header, Packet, parse_udp};
use crate::{NetworkBackend, fragments, segments};

/// The gateway does not see the guest's own.
const SENDER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
/// How many frames are read at once, so that a flood leaves the guest its turn.
const BATCH: usize = 256;

pub fn start(port: impl BridgePort + 'static) -> Box<dyn NetworkBackend> {
    Box::new(Gateway::new(TorUplink { port, room: [0; LARGEST] }))
}

struct TorUplink<P> {
    port: P,
    room: [u8; LARGEST],
}

impl<P: BridgePort> TorUplink<P> {
    fn send(&mut self, header: &Header, payload: &[u8]) {
        let frame = &mut self.room[..ETHERNET_HEADER_LEN + header.len() + payload.len()];
        let (ethernet, packet) = frame.split_at_mut(ETHERNET_HEADER_LEN);
        let protocol = u16::from(EthernetProtocol::Ipv4).to_be_bytes();
        ethernet.copy_from_slice(&[&GATEWAY_MAC[..], &SENDER_MAC, &protocol].concat());
        header.write(packet);
        packet[header.len()..].copy_from_slice(payload);
        self.port.send(frame);
    }
}

impl<P: BridgePort> Uplink for TorUplink<P> {
    fn offer(&self) -> LinkConfig {
        let name_servers = vec![IpAddr::V4(NAME_SERVERS[0].0)];
        LinkConfig {
            mtu: ETHERNET_MTU,
            name_servers,
            has_ipv6: false,
            takes_qemus_addresses: false,
        }
    }

    fn forward(
        &mut self,
        mut packet: Packet,
        segment_size: Option<NonZeroU16>,
        outbox: &mut Outbox,
        _: Instant,
    ) {
        let (header, mtu) = (packet.header, ETHERNET_MTU.into());
        let is_question =
            parse_udp(packet.payload()).is_some_and(|([_, port], _)| port == NameServer::PORT);
        match header.protocol {
            _ if self.port.is_closed() || header.source != GUEST => {
                icmp::report(IcmpError::NoRoute, &header, packet.bytes, outbox)
            }
            IpProtocol::Tcp => {
                let size = segment_size.map_or(mtu, |size| size.get().into());
                segments::cut(&header, packet.payload(), size, mtu, |header, part| {
                    self.send(header, part)
                });
            }
            IpProtocol::Udp if is_question => {
                header.fill_checksum(packet.payload_mut());
                fragments::split(&header, packet.payload_mut(), mtu, |header, part| {
                    self.send(header, part)
                });
            }
            _ => icmp::report(IcmpError::Forbidden, &header, packet.bytes, outbox),
        }
    }

    fn service(&mut self, outbox: &mut Outbox, now: Instant) -> Option<Instant> {
        let retry = self.port.flush().then(|| now + RETRY);
        for _ in 0..BATCH {
            if !outbox.has_room() {
                break;
            }
            let Some(len) = self.port.receive(&mut self.room) else { return retry };
            let packet = self.room.get_mut(ETHERNET_HEADER_LEN..len).and_then(Packet::parse);
            if let Some(packet) = packet.filter(|it| it.header.destination == GUEST) {
                outbox.push(&packet.header, packet.payload());
            }
        }
        // The port may have read ahead, so its descriptor says nothing of what is left.
        Some(now)
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.port.source()
    }

    fn forget_guest(&mut self) {
        self.room.fill(0);
    }
}
