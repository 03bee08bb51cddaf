//! boringtun's WireGuard, on one UDP socket. Nothing else is written to that socket.

use std::net::{SocketAddr, UdpSocket};
use std::num::NonZeroU16;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use boringtun::noise::{Tunn, TunnResult};

use super::TunnelConfig;
use crate::MAX_FRAME;
use crate::packet::Header;

const TICK: Duration = Duration::from_secs(1);
/// The protocol pads to this, and boringtun leaves that out.
const PADDING: usize = 16;

pub struct Peer {
    protocol: Tunn,
    socket: UdpSocket,
    endpoint: SocketAddr,
    mtu: usize,
    input: Vec<u8>,
    output: Vec<u8>,
    last_tick: Option<Instant>,
}

pub enum Arrival<'a> {
    Packet(&'a mut [u8]),
    /// Part of a handshake, or noise.
    Other,
}

impl Peer {
    pub fn new(config: &TunnelConfig, socket: UdpSocket, endpoint: SocketAddr, index: u32) -> Self {
        let protocol = Tunn::new(
            (*config.private_key).into(),
            (*config.peer_key).into(),
            config.preshared_key.as_deref().copied(),
            config.keep_alive_seconds.map(NonZeroU16::get),
            index,
            None,
        );
        let [input, output] = [(); 2].map(|()| vec![0; MAX_FRAME]);
        let mtu = config.mtu.into();
        Self { protocol, socket, endpoint, mtu, input, output, last_tick: None }
    }

    /// The packet must fit the MTU. Until there is a handshake, up to 256 packets wait, and the rest are dropped.
    pub fn send(&mut self, header: &Header, payload: &[u8]) {
        let len = header.len() + payload.len();
        let padded = &mut self.input[..len.next_multiple_of(PADDING).min(self.mtu)];
        header.write(&mut padded[..len]);
        padded[header.len()..len].copy_from_slice(payload);
        padded[len..].fill(0);
        pass_on(&self.protocol.encapsulate(padded, &mut self.output), &self.socket, self.endpoint);
    }

    pub fn receive(&mut self) -> Option<Arrival<'_>> {
        let (len, from) = self.socket.recv_from(&mut self.input).ok()?;
        let mut datagram = &self.input[..len];
        loop {
            match self.protocol.decapsulate(Some(from.ip()), datagram, &mut self.output) {
                TunnResult::WriteToTunnelV4(packet, _) | TunnResult::WriteToTunnelV6(packet, _) => {
                    let len = packet.len();
                    return Some(Arrival::Packet(&mut self.output[..len]));
                }
                // An empty datagram asks for the packets that waited for the handshake.
                result if pass_on(&result, &self.socket, self.endpoint) => datagram = &[],
                _ => return Some(Arrival::Other),
            }
        }
    }

    /// Returns when it is next due. A tunnel that has been idle for long needs no timer.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        if self.last_tick.is_none_or(|last| last + TICK <= now) {
            self.last_tick = Some(now);
            pass_on(&self.protocol.update_timers(&mut self.output), &self.socket, self.endpoint);
        }
        self.last_tick.filter(|_| !self.protocol.is_expired()).map(|last| last + TICK)
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Returns whether there was a datagram. One that the host cannot send is lost, as on any network.
fn pass_on(result: &TunnResult, socket: &UdpSocket, endpoint: SocketAddr) -> bool {
    let TunnResult::WriteToNetwork(datagram) = result else { return false };
    let _ = socket.send_to(datagram, endpoint);
    true
}
