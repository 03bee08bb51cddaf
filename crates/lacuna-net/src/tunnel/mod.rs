//! A WireGuard tunnel that ends in this process. The host sees only ciphertext, to one endpoint.

mod addresses;
mod peer;
mod settings;

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use ipnet::IpNet;
use rustix::rand::{GetRandomFlags, getrandom};
use smoltcp::wire::{IpProtocol, TCP_HEADER_LEN};

use self::addresses::Addresses;
use self::peer::{Arrival, Peer};
pub use self::settings::{MAX_FILE, TunnelConfig, TunnelConfigError};
use crate::gateway::{Gateway, LinkConfig, Uplink};
use crate::icmp::{self, IcmpError};
use crate::outbox::Outbox;
use crate::packet::Packet;
use crate::{NetworkBackend, fragments, link, segments};

/// How many datagrams are read at once, so that a flood leaves the guest its turn.
const BATCH: usize = 256;

/// `socket` does not block. It is not connected, so that it follows the host to another network.
pub fn start(
    settings: &TunnelConfig,
    socket: UdpSocket,
    endpoint: SocketAddr,
) -> io::Result<Box<dyn NetworkBackend>> {
    // The index is sent in clear, so it is random, and does not tell this tunnel from others.
    let mut index = [0; 4];
    getrandom(&mut index[..3], GetRandomFlags::empty())?;
    Ok(Box::new(Gateway::new(Tunnel {
        peer: Peer::new(settings, socket, endpoint, u32::from_le_bytes(index)),
        addresses: Addresses::new(&settings.addresses),
        allowed: settings.allowed.clone(),
        name_servers: settings.name_servers.clone(),
        mtu: settings.mtu,
    })))
}

struct Tunnel {
    peer: Peer,
    addresses: Addresses,
    allowed: Vec<IpNet>,
    name_servers: Vec<IpAddr>,
    mtu: u16,
}

fn is_peers(allowed: &[IpNet], address: IpAddr) -> bool {
    !link::contains(address) && allowed.iter().any(|network| network.contains(&address))
}

impl Tunnel {
    fn send(
        &mut self,
        packet: &mut Packet,
        segment_size: Option<NonZeroU16>,
    ) -> Result<(), IcmpError> {
        let (mtu, is_tcp) = (self.mtu.into(), packet.header.protocol == IpProtocol::Tcp);
        if !is_peers(&self.allowed, packet.header.destination) {
            return Err(IcmpError::NoRoute);
        }
        if packet.bytes.len() > mtu && !is_tcp && !packet.header.may_fragment {
            return Err(IcmpError::TooBig { mtu: self.mtu });
        }
        let header = self.addresses.outward(packet).ok_or(IcmpError::NoRoute)?;
        let payload = packet.payload_mut();
        let send = |header: &_, part: &_| self.peer.send(header, part);
        if is_tcp {
            segments::limit_size(payload, mtu - header.len() - TCP_HEADER_LEN);
            let size = segment_size.map_or(mtu, |size| size.get().into());
            segments::cut(&header, payload, size, mtu, send);
        } else {
            header.fill_checksum(payload);
            fragments::split(&header, payload, mtu, send);
        }
        Ok(())
    }
}

impl Uplink for Tunnel {
    fn offer(&self) -> LinkConfig {
        let has_ipv6 = self.addresses.has_ipv6();
        LinkConfig {
            mtu: self.mtu,
            name_servers: self.name_servers.clone(),
            has_ipv6,
            takes_qemus_addresses: false,
        }
    }

    fn forward(
        &mut self,
        mut packet: Packet,
        segment_size: Option<NonZeroU16>,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        // After the host has slept, this drops the keys that have expired.
        self.peer.tick(now);
        if let Err(error) = self.send(&mut packet, segment_size) {
            icmp::report(error, &packet.header, packet.bytes, outbox);
        }
    }

    fn service(&mut self, outbox: &mut Outbox, now: Instant) -> Option<Instant> {
        for _ in 0..BATCH {
            let Some(arrival) = outbox.has_room().then(|| self.peer.receive()).flatten() else {
                break;
            };
            if let Arrival::Packet(bytes) = arrival
                && let Some(mut packet) = Packet::parse(bytes)
                && is_peers(&self.allowed, packet.header.source)
                && let Some(header) = self.addresses.inward(&mut packet)
            {
                outbox.push(&header, packet.payload());
            }
        }
        self.peer.tick(now)
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.peer.source()
    }

    fn forget_guest(&mut self) {
        self.addresses.forget_guest();
    }
}
