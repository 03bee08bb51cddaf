//! Joins a TCP connection of the guest's to one of the host's, so that each end sees what the other
//! does: a refusal, a close in one direction, or a reset.

use std::num::Wrapping;
use std::time::Instant;

use smoltcp::socket::tcp::{self, RecvError, State};
use smoltcp::wire::{TcpPacket, TcpSeqNumber};

use super::socket::{Socket, icmp_error};
use super::stack::{BufferQuota, Stack};
use super::{FlowKey, Next};
use crate::outbox::Outbox;
use crate::packet::{Header, Packet};

/// Half way round the sequence numbers, smoltcp's comparisons contradict each other, and it panics.
const FARTHEST_SEGMENT: u32 = 1 << 29;

pub struct Connection {
    /// The first sequence number, which tells a repeated SYN from a new connection between the same ports.
    pub first: TcpSeqNumber,
    stage: Stage,
    ends: Ends,
}

enum Stage {
    /// The SYN waits for the host's own connection.
    Connecting(Header, Vec<u8>),
    Open(Box<Stack>),
}

#[derive(Default)]
struct Ends {
    uploaded: Wrapping<u32>,
    guest_has_reset: bool,
    has_sent_all: bool,
    has_read_all: bool,
    host_has_failed: bool,
}

impl Connection {
    /// Data in a SYN is left for the guest to send again.
    pub fn new(syn: &Packet, first: TcpSeqNumber) -> Self {
        let len =
            syn.header.len() + usize::from(TcpPacket::new_unchecked(syn.payload()).header_len());
        let mut bytes = syn.bytes[..len].to_vec();
        syn.header.write(&mut bytes);
        Self { first, stage: Stage::Connecting(syn.header, bytes), ends: Ends::default() }
    }

    /// For a client of a published port.
    pub fn to_guest(key: FlowKey, quota: &BufferQuota, outbox: &mut Outbox, now: Instant) -> Self {
        let stage = Stage::Open(Box::new(Stack::connect(key, quota, outbox, now)));
        Self { first: TcpSeqNumber::default(), stage, ends: Ends::default() }
    }

    /// The packet's TCP header has been checked.
    pub fn take(&mut self, packet: &mut Packet, outbox: &mut Outbox, now: Instant) {
        let mut tcp = TcpPacket::new_unchecked(packet.payload_mut());
        let (is_reset, data_len) = (tcp.rst(), tcp.payload_mut().len());
        if let Stage::Open(stack) = &mut self.stage
            && stack.socket().state() == State::SynSent
        {
            self.first = tcp.seq_number();
        }
        let place = tcp.seq_number().0.wrapping_sub(self.first.0);
        let distance = place.wrapping_sub_unsigned(self.ends.uploaded.0).unsigned_abs();
        if self.ends.guest_has_reset || distance > FARTHEST_SEGMENT {
            return;
        }
        let Stage::Open(stack) = &mut self.stage else {
            self.ends.guest_has_reset |= is_reset;
            return;
        };
        let mut len = packet.bytes.len();
        let mut tcp = TcpPacket::new_unchecked(packet.payload_mut());
        // smoltcp would take the FIN even when the data before it does not all fit its window.
        if tcp.fin() && data_len > 0 {
            tcp.set_fin(false);
            stack.feed(packet.bytes, outbox, now);
            let mut tcp = TcpPacket::new_unchecked(packet.payload_mut());
            tcp.set_fin(true);
            tcp.set_seq_number(tcp.seq_number() + data_len);
            len -= data_len;
            packet.header.write(&mut packet.bytes[..len]);
        }
        stack.feed(&packet.bytes[..len], outbox, now);
        let state = stack.socket().state();
        self.ends.guest_has_reset |= is_reset && matches!(state, State::Closed | State::Listen);
    }

    pub fn turn(
        &mut self,
        host: &mut Socket,
        quota: &BufferQuota,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Next {
        if self.ends.guest_has_reset {
            if let Stage::Open(stack) = &mut self.stage {
                self.ends.upload(stack.socket(), host);
            }
            host.abort();
            return Next::Removal;
        }
        match &mut self.stage {
            Stage::Open(stack) => self.ends.relay(stack, host, outbox, now),
            Stage::Connecting(..) if !host.may_write => Next::Wait(None),
            Stage::Connecting(header, bytes) => {
                let syn = Packet { header: *header, bytes };
                match host.pending_error() {
                    Ok(()) => {}
                    // The peer accepted the connection before it reset it, and may have sent something.
                    Err(rustix::io::Errno::CONNRESET | rustix::io::Errno::PIPE) => {
                        self.ends.host_has_failed = true;
                    }
                    Err(error) => {
                        super::report(icmp_error(error), &syn, outbox);
                        return Next::Removal;
                    }
                }
                self.stage = Stage::Open(Box::new(Stack::accept(&syn, quota, outbox, now)));
                self.turn(host, quota, outbox, now)
            }
        }
    }
}

impl Ends {
    fn relay(
        &mut self,
        stack: &mut Stack,
        host: &mut Socket,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Next {
        if stack.is_unanswered(now) {
            host.abort();
            return Next::Removal;
        }
        let guest = stack.socket();
        if !matches!(guest.state(), State::SynReceived | State::SynSent) {
            self.upload(guest, host);
            self.download(guest, host);
            // What came before the reset reaches the guest first.
            if self.host_has_failed && self.has_read_all && guest.send_queue() == 0 {
                guest.abort();
            }
        }
        if !stack.flush(outbox, now) {
            return Next::Turn;
        }
        let guest = stack.socket();
        match guest.is_active() || guest.can_recv() {
            true => Next::Wait(stack.deadline(now)),
            false => Next::Removal,
        }
    }

    fn upload(&mut self, guest: &mut tcp::Socket, host: &mut Socket) {
        while !self.has_sent_all {
            let taken = guest.recv(|data| {
                let written = if data.is_empty() { Ok(None) } else { host.write(data) };
                self.host_has_failed |= written.is_err();
                let len = written.map_or(data.len(), Option::unwrap_or_default);
                (len, len)
            });
            match taken {
                Ok(0) | Err(RecvError::InvalidState) => return,
                Ok(len) => self.uploaded += u32::try_from(len).unwrap_or_default(),
                Err(RecvError::Finished) => {
                    host.finish_writing();
                    self.has_sent_all = true;
                }
            }
        }
    }

    fn download(&mut self, guest: &mut tcp::Socket, host: &mut Socket) {
        while !self.has_read_all && guest.can_send() {
            let read = guest.send(|room| {
                let read = host.read(room);
                (read.ok().flatten().unwrap_or(0), read)
            });
            match read {
                Ok(Ok(Some(0))) => self.has_read_all = true,
                Ok(Ok(Some(_))) => {}
                Ok(Ok(None)) | Err(_) => return,
                Ok(Err(_)) => (self.has_read_all, self.host_has_failed) = (true, true),
            }
        }
        if self.has_read_all && !self.host_has_failed {
            guest.close();
        }
    }
}
