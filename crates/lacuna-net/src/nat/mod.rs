//! Turns a guest's packets into an ordinary user's sockets. The host's kernel sees all of it.

mod connection;
mod datagrams;
mod flows;
mod policy;
mod published;
mod socket;
mod stack;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use lacuna_protocol::network::PublishedPort;
use smoltcp::wire::{IpProtocol, TcpPacket};

use self::connection::Connection;
use self::datagrams::Datagrams;
pub use self::flows::MAX_FLOWS;
use self::flows::{FlowKind, Flows};
pub use self::policy::NatPolicy;
use self::published::PublishedPorts;
use self::socket::{Socket, icmp_error};
use crate::gateway::{Gateway, LinkConfig, Uplink};
use crate::icmp::{self, IcmpError};
use crate::outbox::Outbox;
use crate::packet::{Packet, parse_udp};
use crate::{NetworkBackend, link};

pub fn start(policy: NatPolicy, ports: Vec<PublishedPort>) -> io::Result<Box<dyn NetworkBackend>> {
    let flows = Flows::new()?;
    let published = PublishedPorts::new(ports, &flows)?;
    Ok(Box::new(Gateway::new(Nat { policy, flows, published })))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FlowKey {
    protocol: u8,
    /// For an echo, the port is its identifier.
    guest: SocketAddr,
    remote: SocketAddr,
}

impl FlowKey {
    fn unaliased_remote(self) -> SocketAddr {
        SocketAddr::new(link::unaliased(self.guest.ip(), self.remote.ip()), self.remote.port())
    }
}

/// What a flow needs after its turn.
enum Next {
    Removal,
    /// A turn at its next event or packet, or at this time.
    Wait(Option<Instant>),
    Turn,
}

struct Nat {
    policy: NatPolicy,
    flows: Flows,
    published: PublishedPorts,
}

impl Nat {
    fn open(&mut self, key: FlowKey, kind: FlowKind, now: Instant) -> Result<(), IcmpError> {
        let destination =
            self.policy.destination(key.unaliased_remote()).ok_or(IcmpError::Forbidden)?;
        let socket = Socket::connect(key.protocol, destination, self.flows.sibling(key));
        self.flows.add(key, socket.map_err(icmp_error)?, kind, now).map_err(icmp_error)
    }

    /// A guest's resolver can keep one flow for hours, and must not go on using a name server that the host has left.
    fn end_if_name_server_changed(&mut self, key: FlowKey) {
        if link::is_name_server(key.unaliased_remote().ip())
            && let Some((socket, _)) = self.flows.wake(key)
            && self.policy.destination(key.unaliased_remote()) != Some(socket.destination)
        {
            self.flows.end(key);
        }
    }

    fn forward_tcp(
        &mut self,
        packet: &mut Packet,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Result<(), IcmpError> {
        let Ok(tcp) = TcpPacket::new_checked(packet.payload()) else { return Ok(()) };
        let key = key(packet, [tcp.src_port(), tcp.dst_port()]);
        self.end_if_name_server_changed(key);
        let opening =
            (tcp.syn() && !tcp.ack() && !tcp.rst() && !tcp.fin()).then(|| tcp.seq_number());
        match (self.flows.wake(key), opening) {
            (Some((_, FlowKind::Tcp(connection))), _)
                if opening.is_none_or(|it| it == connection.first) =>
            {
                connection.take(packet, outbox, now);
            }
            (_, Some(first)) => {
                self.open(key, FlowKind::Tcp(Connection::new(packet, first)), now)?
            }
            _ => stack::refuse(packet, outbox),
        }
        Ok(())
    }

    fn forward_datagram(&mut self, packet: &Packet, now: Instant) -> Result<(), IcmpError> {
        let (ports, data) = match icmp::echo_id(packet) {
            Some(id) => ([id, 0], packet.payload()),
            None if packet.header.protocol == IpProtocol::Udp => {
                parse_udp(packet.payload()).ok_or(IcmpError::NoPort)?
            }
            None => return Err(IcmpError::Forbidden),
        };
        let key = key(packet, ports);
        if packet.header.protocol == IpProtocol::Udp && self.published.answer(key, data) {
            return Ok(());
        }
        self.end_if_name_server_changed(key);
        if self.flows.wake(key).is_none() {
            self.open(key, FlowKind::Datagrams(Datagrams::new(packet, now)), now)?;
        }
        let sent = match self.flows.wake(key) {
            Some((socket, FlowKind::Datagrams(datagrams))) => datagrams.send(socket, data, now),
            _ => Ok(()),
        };
        // A socket keeps its source address after the host has moved to another network.
        if let Err(IcmpError::NoRoute) = sent {
            self.flows.end(key);
        }
        sent
    }
}

fn key(packet: &Packet, [from, to]: [u16; 2]) -> FlowKey {
    FlowKey {
        protocol: packet.header.protocol.into(),
        guest: SocketAddr::new(packet.header.source, from),
        remote: SocketAddr::new(packet.header.destination, to),
    }
}

impl Uplink for Nat {
    fn offer(&self) -> LinkConfig {
        let pairs = link::NAME_SERVERS.into_iter();
        let name_servers = pairs.flat_map(|(ipv4, ipv6)| [IpAddr::V4(ipv4), ipv6.into()]).collect();
        LinkConfig {
            mtu: link::ETHERNET_MTU,
            name_servers,
            has_ipv6: true,
            takes_qemus_addresses: true,
        }
    }

    fn forward(
        &mut self,
        mut packet: Packet,
        _: Option<NonZeroU16>,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        self.published.note_sender(packet.header.source);
        let sent = match packet.header.protocol {
            IpProtocol::Tcp => self.forward_tcp(&mut packet, outbox, now),
            _ => self.forward_datagram(&packet, now),
        };
        if let Err(error) = sent {
            report(error, &packet, outbox);
        }
    }

    fn service(&mut self, outbox: &mut Outbox, now: Instant) -> Option<Instant> {
        // The flows' events come first, since they also use up those of the published ports.
        let due = self.flows.service(outbox, now);
        if self.published.service(&mut self.flows, outbox, now) { Some(now) } else { due }
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.flows.source()
    }

    fn forget_guest(&mut self) {
        self.flows.clear();
        self.published.forget_guest();
    }
}

fn report(error: IcmpError, packet: &Packet, outbox: &mut Outbox) {
    match (error, packet.header.protocol) {
        (IcmpError::NoPort, IpProtocol::Tcp) => stack::refuse(packet, outbox),
        _ => icmp::report(error, &packet.header, packet.bytes, outbox),
    }
}
