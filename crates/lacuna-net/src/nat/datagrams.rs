//! UDP or echoes between one port of the guest's and one remote one.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use smoltcp::wire::IpProtocol;

use super::socket::{Socket, icmp_error};
use super::{FlowKey, Next};
use crate::icmp::{self, IcmpError};
use crate::outbox::Outbox;
use crate::packet::{Header, Packet, udp_header};

/// RFC 4787 asks for two minutes or more.
const IDLE_LIMIT: Duration = Duration::from_secs(180);

pub struct Datagrams {
    /// The start of the first packet, for errors to quote.
    first: (Header, Vec<u8>),
    last_used: Instant,
}

impl Datagrams {
    pub fn new(first: &Packet, now: Instant) -> Self {
        let quote = first.bytes[..first.header.len() + 8].to_vec();
        Self { first: (first.header, quote), last_used: now }
    }

    /// What the host has no room for is dropped, as a router would drop it.
    pub fn send(
        &mut self,
        socket: &mut Socket,
        data: &[u8],
        now: Instant,
    ) -> Result<(), IcmpError> {
        self.last_used = now;
        match socket.write(data) {
            // The path's MTU has shrunk, and the kernel will split what follows.
            Err(Errno::MSGSIZE) => socket.write(data),
            result => result,
        }
        .map(drop)
        .map_err(icmp_error)
    }

    pub fn turn(
        &mut self,
        key: FlowKey,
        socket: &mut Socket,
        scratch: &mut [u8],
        outbox: &mut Outbox,
        now: Instant,
    ) -> Next {
        let (header, quote) = &self.first;
        let start = if header.protocol == IpProtocol::Udp { 8 } else { 0 };
        while outbox.has_room() {
            let len = match socket.read(&mut scratch[start..header.max_payload()]) {
                Ok(Some(len)) => len,
                Ok(None) if self.last_used + IDLE_LIMIT <= now => return Next::Removal,
                Ok(None) => return Next::Wait(Some(self.last_used + IDLE_LIMIT)),
                Err(Errno::MSGSIZE) => continue,
                Err(error) => {
                    icmp::report(icmp_error(error), header, quote, outbox);
                    continue;
                }
            };
            if header.protocol == IpProtocol::Udp {
                scratch[..8].copy_from_slice(&udp_header(key.remote.port(), key.guest.port(), len));
            } else {
                // The host's kernel chose another identifier.
                scratch[4..6].copy_from_slice(&key.guest.port().to_be_bytes());
            }
            outbox.send(&header.reply(), &mut scratch[..start + len]);
            self.last_used = now;
        }
        Next::Turn
    }
}
