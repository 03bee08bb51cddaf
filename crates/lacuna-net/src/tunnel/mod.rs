//! A WireGuard tunnel that ends in this process. The host sees only ciphertext, to the peers' endpoints.

mod addresses;
mod mtu;
mod peer;
mod settings;

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::num::NonZeroU16;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use parking_lot::Mutex;
use rustix::rand::{GetRandomFlags, getrandom};
use smoltcp::wire::{IpProtocol, TCP_HEADER_LEN};

use self::addresses::Addresses;
use self::mtu::MtuSearch;
use self::peer::{Datagram, Peer, Wire};
pub use self::settings::{MAX_FILE, MAX_PEERS, TunnelConfig, TunnelConfigError};
use crate::gateway::{Gateway, LinkConfig, Uplink};
use crate::icmp::{self, IcmpError};
use crate::outbox::Outbox;
use crate::packet::{Header, Packet};
use crate::{NetworkBackend, fragments, link, segments};

/// How many datagrams are read at once, so that a flood leaves the guest its turn.
const BATCH: usize = 256;
const TICK: Duration = Duration::from_secs(1);

/// The tunnel cannot look names up, so another process finds its peers.
pub struct Endpoints {
    /// One for each peer.
    pub first: Vec<SocketAddr>,
    /// It gets them anew when the host or a peer has moved.
    pub moved: Arc<Mutex<Option<Vec<SocketAddr>>>>,
    /// Gets the index of a peer that does not answer.
    pub on_silence: Box<dyn Fn(usize) + Send>,
}

impl Endpoints {
    pub fn fixed(first: Vec<SocketAddr>) -> Self {
        Self { first, moved: Arc::default(), on_silence: Box::new(drop) }
    }
}

/// It is sent in clear, so it is random, and does not tell this tunnel from others.
fn random_index() -> io::Result<u32> {
    let mut index = [0; 4];
    getrandom(&mut index[..3], GetRandomFlags::empty())?;
    Ok(u32::from_le_bytes(index))
}

/// `socket` does not block. It is not connected, so that it follows the host to another network.
pub fn start(
    settings: &TunnelConfig,
    socket: UdpSocket,
    endpoints: Endpoints,
) -> io::Result<Box<dyn NetworkBackend>> {
    let peers = settings.peers.iter().zip(&endpoints.first);
    let routes = (0..)
        .zip(peers.clone())
        .flat_map(|(index, (peer, _))| peer.allowed.iter().map(move |it| (*it, index)));
    let mut tunnel = Tunnel {
        wire: Wire::new(socket),
        routes: Routes(routes.collect()),
        peers: peers
            .map(|(peer, &endpoint)| Ok(Peer::new(settings, peer, endpoint, random_index()?)))
            .collect::<io::Result<_>>()?,
        searches: Vec::new(),
        endpoints,
        addresses: Addresses::new(&settings.addresses),
        name_servers: settings.name_servers.clone(),
        mtu: settings.mtu,
        probe_id: random_index()?.to_le_bytes(),
        last_tick: None,
    };
    tunnel.search_anew();
    Ok(Box::new(Gateway::new(tunnel)))
}

/// Each range of `AllowedIPs`, with its peer's index.
struct Routes(Vec<(IpNet, usize)>);

impl Routes {
    /// As in WireGuard, the longest prefix decides, and among equals the last.
    fn peer_of(&self, address: IpAddr) -> Option<usize> {
        let fitting = self.0.iter().filter(|(range, _)| range.contains(&address));
        let &(_, peer) = fitting.max_by_key(|(range, _)| range.prefix_len())?;
        (!link::contains(address)).then_some(peer)
    }
}

struct Tunnel {
    wire: Wire,
    routes: Routes,
    peers: Vec<Peer>,
    /// One for each peer.
    searches: Vec<MtuSearch>,
    endpoints: Endpoints,
    addresses: Addresses,
    name_servers: Vec<IpAddr>,
    mtu: u16,
    /// An echo's identifier and its sequence number, which tell a probe from the guest's echoes.
    probe_id: [u8; 4],
    last_tick: Option<Instant>,
}

impl Tunnel {
    /// Of an echo to a name server that lies behind this peer.
    fn probe_header(&self, peer: usize) -> Option<Header> {
        let mut servers =
            self.name_servers.iter().filter(|it| self.routes.peer_of(**it) == Some(peer));
        let header = servers.find_map(|&it| {
            Some(Header::new(self.addresses.tunnels_like(it)?, it, IpProtocol::Icmp))
        })?;
        Some(Header { protocol: header.icmp(), ..header })
    }

    fn search_anew(&mut self) {
        let search = |peer| MtuSearch::new(self.mtu, self.probe_header(peer).is_some());
        self.searches = (0..self.peers.len()).map(search).collect();
    }

    fn probe(&mut self, peer: usize, now: Instant) -> Option<()> {
        let sizes = self.peers[peer].has_session().then(|| self.searches[peer].probes(now))?;
        for size in sizes.into_iter().map(usize::from) {
            let header = self.probe_header(peer)?;
            let mut echo = vec![0; size - header.len()];
            echo[0] = if header.source.is_ipv4() { 8 } else { 128 };
            echo[4..8].copy_from_slice(&self.probe_id);
            header.fill_checksum(&mut echo);
            self.peers[peer].send(&mut self.wire, &header, &echo, size);
        }
        Some(())
    }

    /// Returns when it is next due. A tunnel that has been idle for long needs no timer.
    fn tick(&mut self, now: Instant) -> Option<Instant> {
        if self.last_tick.is_none_or(|last| last + TICK <= now) {
            self.last_tick = Some(now);
            let moved = self.endpoints.moved.lock().take();
            if let Some(endpoints) = moved {
                for (peer, endpoint) in self.peers.iter_mut().zip(endpoints) {
                    peer.endpoint = endpoint;
                    peer.send_keep_alive(&mut self.wire);
                }
                self.search_anew();
            }
            for index in 0..self.peers.len() {
                if self.peers[index].tick(&mut self.wire, now) {
                    (self.endpoints.on_silence)(index);
                }
                self.probe(index, now);
            }
        }
        self.last_tick.filter(|_| !self.peers.iter().all(Peer::is_expired)).map(|last| last + TICK)
    }

    fn send(
        &mut self,
        packet: &mut Packet,
        segment_size: Option<NonZeroU16>,
    ) -> Result<(), IcmpError> {
        let peer = self.routes.peer_of(packet.header.destination).ok_or(IcmpError::NoRoute)?;
        let (search, is_tcp) = (&self.searches[peer], packet.header.protocol == IpProtocol::Tcp);
        let mtu = usize::from(if is_tcp { search.safe_mtu() } else { search.mtu() });
        if packet.bytes.len() > mtu && !is_tcp && !packet.header.may_fragment {
            return Err(IcmpError::TooBig { mtu: search.mtu() });
        }
        let header = self.addresses.outward(packet).ok_or(IcmpError::NoRoute)?;
        let payload = packet.payload_mut();
        let send = |header: &_, part: &_| self.peers[peer].send(&mut self.wire, header, part, mtu);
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

    fn take(&mut self, datagram: Datagram, outbox: &mut Outbox, now: Instant) -> Option<()> {
        let peer = self.peers.iter().position(|it| it.is_meant(&self.wire, datagram))?;
        let Some(bytes) = self.peers[peer].open(&mut self.wire, datagram) else {
            // This may have completed the handshake.
            return self.probe(peer, now);
        };
        let mut packet = Packet::parse(bytes)?;
        (self.routes.peer_of(packet.header.source) == Some(peer)).then_some(())?;
        let is_icmp = packet.header.protocol == packet.header.icmp();
        if is_icmp && packet.payload().get(4..8) == Some(&self.probe_id) {
            self.searches[peer].note_answer(packet.bytes.len().try_into().ok()?);
        } else {
            outbox.push(&self.addresses.inward(&mut packet)?, packet.payload());
        }
        Some(())
    }
}

impl Uplink for Tunnel {
    fn offer(&self) -> LinkConfig {
        LinkConfig {
            mtu: self.mtu,
            name_servers: self.name_servers.clone(),
            has_ipv6: self.addresses.has_ipv6(),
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
        self.tick(now);
        if let Err(error) = self.send(&mut packet, segment_size) {
            icmp::report(error, &packet.header, packet.bytes, outbox);
        }
    }

    fn service(&mut self, outbox: &mut Outbox, now: Instant) -> Option<Instant> {
        for _ in 0..BATCH {
            let Some(datagram) = outbox.has_room().then(|| self.wire.receive()).flatten() else {
                break;
            };
            self.take(datagram, outbox, now);
        }
        self.tick(now)
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.wire.socket.as_fd()
    }

    fn forget_guest(&mut self) {
        self.addresses.forget_guest();
    }
}
