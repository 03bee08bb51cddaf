//! boringtun's WireGuard, for one peer. Nothing else is written to the tunnel's socket.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use boringtun::noise::{Tunn, TunnResult};

use super::settings::{PeerConfig, TunnelConfig};
use crate::MAX_FRAME;
use crate::packet::Header;

/// The protocol pads to this, and boringtun leaves that out.
const PADDING: usize = 16;
/// By then, two handshakes have gone unanswered.
const SILENCE: Duration = Duration::from_secs(11);
const INITIATION: u8 = 1;

/// The socket and the buffers, which all peers share.
pub struct Wire {
    pub socket: UdpSocket,
    input: Vec<u8>,
    output: Vec<u8>,
}

pub struct Peer {
    protocol: Tunn,
    /// Each message that answers one of ours has it in the upper three bytes of its receiver's index.
    index: u32,
    pub endpoint: SocketAddr,
    /// When a handshake began that is still unanswered.
    calling_since: Option<Instant>,
}

/// A datagram in [`Wire`]'s input.
#[derive(Clone, Copy)]
pub struct Datagram {
    len: usize,
    from: SocketAddr,
}

impl Wire {
    pub fn new(socket: UdpSocket) -> Self {
        Self { socket, input: vec![0; MAX_FRAME], output: vec![0; MAX_FRAME] }
    }

    pub fn receive(&mut self) -> Option<Datagram> {
        self.socket.recv_from(&mut self.input).ok().map(|(len, from)| Datagram { len, from })
    }
}

impl Peer {
    pub fn new(
        tunnel: &TunnelConfig,
        config: &PeerConfig,
        endpoint: SocketAddr,
        index: u32,
    ) -> Self {
        let protocol = Tunn::new(
            (*tunnel.private_key).into(),
            (*config.key).into(),
            config.preshared_key.as_deref().copied(),
            config.keep_alive_seconds.map(NonZeroU16::get),
            index,
            None,
        );
        Self { protocol, index, endpoint, calling_since: None }
    }

    /// The packet must fit the MTU. Until there is a handshake, up to 256 packets wait, and the rest are dropped.
    pub fn send(&mut self, wire: &mut Wire, header: &Header, payload: &[u8], mtu: usize) {
        let len = header.len() + payload.len();
        let padded = &mut wire.input[..len.next_multiple_of(PADDING).min(mtu)];
        header.write(&mut padded[..len]);
        padded[header.len()..len].copy_from_slice(payload);
        padded[len..].fill(0);
        let result = self.protocol.encapsulate(padded, &mut wire.output);
        self.pass_on(&result, &wire.socket);
    }

    /// The peer sends to wherever it has last heard from, so this tells it that the host has moved.
    pub fn send_keep_alive(&mut self, wire: &mut Wire) {
        if self.has_session() {
            let result = self.protocol.encapsulate(&[], &mut wire.output);
            self.pass_on(&result, &wire.socket);
        }
    }

    /// A peer's own handshake has no index of ours, and so goes by its sender.
    pub fn is_meant(&self, wire: &Wire, Datagram { len, from }: Datagram) -> bool {
        use boringtun::noise::Packet::*;
        let receiver = match Tunn::parse_incoming_packet(&wire.input[..len]) {
            Ok(HandshakeResponse(it)) => it.receiver_idx,
            Ok(PacketCookieReply(it)) => it.receiver_idx,
            Ok(PacketData(it)) => it.receiver_idx,
            Ok(HandshakeInit(_)) => return from == self.endpoint,
            Err(_) => return false,
        };
        receiver >> 8 == self.index
    }

    /// Returns the packet that it holds, if any.
    pub fn open<'a>(
        &mut self,
        wire: &'a mut Wire,
        Datagram { len, from }: Datagram,
    ) -> Option<&'a mut [u8]> {
        let (mut datagram, from): (_, IpAddr) = (&wire.input[..len], from.ip());
        loop {
            let result = self.protocol.decapsulate(Some(from), datagram, &mut wire.output);
            if !matches!(result, TunnResult::Err(_)) && !datagram.is_empty() {
                self.calling_since = None;
            }
            match result {
                TunnResult::WriteToTunnelV4(packet, _) | TunnResult::WriteToTunnelV6(packet, _) => {
                    let len = packet.len();
                    return Some(&mut wire.output[..len]);
                }
                // An empty datagram asks for the packets that waited for the handshake.
                result if self.pass_on(&result, &wire.socket) => datagram = &[],
                _ => return None,
            }
        }
    }

    /// Returns whether it has been silent for long, once for each such time.
    pub fn tick(&mut self, wire: &mut Wire, now: Instant) -> bool {
        let result = self.protocol.update_timers(&mut wire.output);
        self.pass_on(&result, &wire.socket);
        self.calling_since.take_if(|since| *since + SILENCE <= now).is_some()
    }

    pub fn has_session(&self) -> bool {
        self.protocol.time_since_last_handshake().is_some()
    }

    pub fn is_expired(&self) -> bool {
        self.protocol.is_expired()
    }

    /// Returns whether there was a datagram. One that the host cannot send is lost, as on any network.
    fn pass_on(&mut self, result: &TunnResult, socket: &UdpSocket) -> bool {
        let TunnResult::WriteToNetwork(datagram) = result else { return false };
        if datagram[0] == INITIATION {
            self.calling_since.get_or_insert_with(Instant::now);
        }
        let _ = socket.send_to(datagram, self.endpoint);
        true
    }
}
