//! The ports of `--publish`. To the guest, each client comes from a port of the gateway's.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::Instant;

use lacuna_protocol::network::PublishedPort;
use smoltcp::wire::IpProtocol;

use super::FlowKey;
use super::connection::Connection;
use super::flows::{FlowKind, Flows};
use super::socket::Socket;
use crate::link::{self, GATEWAY};
use crate::outbox::Outbox;
use crate::packet::{Header, udp_header};

const FIRST_CLIENT_PORT: u16 = 49152;
/// Of each UDP port. The one that has been silent for longest makes room.
const MAX_CLIENTS: usize = 1024;
/// How many connections or datagrams are taken at once, so that a flood leaves the guest its turn.
const BATCH: usize = 64;

enum Listener {
    Tcp(OwnedFd),
    /// With each client, and the gateway's port that stands for it.
    Udp(UdpSocket, VecDeque<(SocketAddr, u16)>),
}

pub struct PublishedPorts {
    /// Each with the guest's port.
    listeners: Vec<(Listener, u16)>,
    /// The one of its possible addresses that the guest has last used.
    guest: IpAddr,
    last_port: u16,
    scratch: Vec<u8>,
}

/// Returns the next of the gateway's ports that is free. There are more of them than flows or clients.
fn take_port(last: &mut u16, is_taken: impl Fn(u16) -> bool) -> u16 {
    loop {
        *last = last.checked_add(1).unwrap_or(FIRST_CLIENT_PORT);
        if !is_taken(*last) {
            return *last;
        }
    }
}

impl PublishedPorts {
    pub fn new(ports: Vec<PublishedPort>, flows: &Flows) -> io::Result<Self> {
        let scratch = vec![0; if ports.is_empty() { 0 } else { crate::MAX_FRAME }];
        let listen = |PublishedPort { socket, is_udp, guest_port }| {
            let socket = OwnedFd::from(socket.into_file()?);
            flows.wake_for(&socket)?;
            let listener = match is_udp {
                true => Listener::Udp(socket.into(), VecDeque::new()),
                false => Listener::Tcp(socket),
            };
            Ok((listener, guest_port))
        };
        let listeners = ports.into_iter().map(listen).collect::<io::Result<_>>()?;
        Ok(Self { listeners, guest: link::GUEST.into(), last_port: u16::MAX, scratch })
    }

    pub fn note_sender(&mut self, guest: IpAddr) {
        if guest.is_ipv4() {
            self.guest = guest;
        }
    }

    /// Returns whether the datagram was for a client.
    pub fn answer(&self, key: FlowKey, data: &[u8]) -> bool {
        let send = |(listener, guest_port): &(Listener, u16)| {
            let Listener::Udp(socket, clients) = listener else { return None };
            (*guest_port == key.guest.port()).then_some(())?;
            let (client, _) = clients.iter().find(|(_, port)| *port == key.remote.port())?;
            Some(socket.send_to(data, client))
        };
        key.remote.ip() == GATEWAY.0 && self.listeners.iter().find_map(send).is_some()
    }

    /// Returns whether more may be waiting.
    pub fn service(&mut self, flows: &mut Flows, outbox: &mut Outbox, now: Instant) -> bool {
        let Self { listeners, guest, last_port, scratch } = self;
        let mut take_one = |listener: &mut Listener, guest: SocketAddr, outbox: &mut Outbox| {
            match listener {
                Listener::Tcp(listener) => {
                    let socket = Socket::accept(listener).ok()?;
                    crate::gateway::ask_for_guest(outbox);
                    let protocol = IpProtocol::Tcp.into();
                    let key = |port| FlowKey { protocol, guest, remote: (GATEWAY.0, port).into() };
                    let key = key(take_port(last_port, |port| flows.contains(key(port))));
                    let connection = Connection::to_guest(key, flows.large_buffers(), outbox, now);
                    let _too_many = flows.add(key, socket, FlowKind::Tcp(connection), now);
                }
                Listener::Udp(socket, clients) => {
                    let header = Header::new(GATEWAY.0.into(), guest.ip(), IpProtocol::Udp);
                    let (len, client) =
                        socket.recv_from(&mut scratch[8..header.max_payload()]).ok()?;
                    let known = clients.iter().position(|(it, _)| *it == client);
                    let known = known.and_then(|index| clients.remove(index));
                    let is_taken = |port| clients.iter().any(|(_, it)| *it == port);
                    let port = known.map_or_else(|| take_port(last_port, is_taken), |it| it.1);
                    clients.push_front((client, port));
                    clients.truncate(MAX_CLIENTS);
                    scratch[..8].copy_from_slice(&udp_header(port, guest.port(), len));
                    outbox.send(&header, &mut scratch[..8 + len]);
                }
            }
            Some(())
        };
        let mut has_more = false;
        for (listener, port) in listeners {
            let guest = SocketAddr::new(*guest, *port);
            has_more |= (0..BATCH)
                .all(|_| !outbox.has_room() || take_one(listener, guest, outbox).is_some());
        }
        has_more
    }

    pub fn forget_guest(&mut self) {
        self.guest = link::GUEST.into();
        self.scratch.fill(0);
    }
}
