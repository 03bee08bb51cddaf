//! The host's ends of vsock's streams. The guest may open only its agent's own stream, and those for its tokens.

use std::collections::{BTreeMap, VecDeque};

use lacuna_devices::virtio::VsockPackets;
use lacuna_protocol::guest::{EVENTS_PORT, GUEST_CID, HOST_CID, MONITORS_PORT, REQUESTS_PORT};
use lacuna_protocol::token::STREAM_PORTS;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What each stream holds in each direction.
const WINDOW: u32 = 128 << 10;
const LONGEST_PAYLOAD: usize = 32 << 10;

const STREAM: u16 = 1;
const REQUEST: u16 = 1;
const RESPONSE: u16 = 2;
const RESET: u16 = 3;
const SHUTDOWN: u16 = 4;
const DATA: u16 = 5;
const CREDIT_UPDATE: u16 = 6;
const CREDIT_REQUEST: u16 = 7;
const SENDS_NO_MORE: u32 = 2;
const DOES_NO_MORE: u32 = 3;

/// `struct virtio_vsock_hdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Header {
    src_cid: u64,
    dst_cid: u64,
    src_port: u32,
    dst_port: u32,
    len: u32,
    kind: u16,
    op: u16,
    flags: u32,
    buf_alloc: u32,
    fwd_cnt: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    New,
    Connecting,
    Open,
    /// The stream is reset. What had come before can still be read.
    Gone,
}

#[derive(Default)]
pub struct VsockSocket {
    state: State,
    /// Tells a stream that the guest has opened from earlier ones on its port.
    pub serial: u64,
    pub incoming: VecDeque<u8>,
    outgoing: VecDeque<u8>,
    /// These four count bytes for vsock's flow control, and wrap.
    received: u32,
    announced_as_read: u32,
    sent: u32,
    read_by_guest: u32,
    guests_window: u32,
    guest_is_done: bool,
    /// Whether the guest has yet to hear that nothing more will be written.
    is_finishing: bool,
}

impl VsockSocket {
    /// How much more it takes before the writer should wait.
    pub fn room(&self) -> usize {
        let window = if self.state == State::Gone { 0 } else { WINDOW as usize };
        window.saturating_sub(self.outgoing.len())
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.outgoing.extend(bytes);
    }

    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn has_sent_all(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// Ends the stream in this direction, after what is written so far.
    pub fn finish(&mut self) {
        self.is_finishing = true;
    }

    /// Whether the guest will send nothing more.
    pub fn has_ended(&self) -> bool {
        self.state == State::Gone || self.guest_is_done
    }

    fn read(&self) -> u32 {
        self.received.wrapping_sub(self.incoming.len().try_into().unwrap_or(WINDOW))
    }

    fn packet(&mut self, ports: [u32; 2], operation: u16, len: u32) -> Vec<u8> {
        self.announced_as_read = self.read();
        self.sent = self.sent.wrapping_add(len);
        let header = Header {
            src_cid: HOST_CID.into(),
            dst_cid: GUEST_CID.into(),
            src_port: ports[0],
            dst_port: ports[1],
            len,
            kind: STREAM,
            op: operation,
            flags: if operation == SHUTDOWN { SENDS_NO_MORE } else { 0 },
            buf_alloc: WINDOW,
            fwd_cnt: self.read(),
        };
        let mut packet = header.as_bytes().to_vec();
        packet.resize(VsockPackets::HEADER + len as usize, 0);
        let _whole =
            std::io::Read::read_exact(&mut self.outgoing, &mut packet[VsockPackets::HEADER..]);
        packet
    }

    /// The operation that is due, and its payload's length.
    fn next_step(&mut self) -> Option<(u16, u32)> {
        let credit = self.guests_window.saturating_sub(self.sent.wrapping_sub(self.read_by_guest));
        let len = credit.min(self.outgoing.len().min(LONGEST_PAYLOAD).try_into().ok()?);
        match self.state {
            State::New => {
                self.state = State::Connecting;
                Some((REQUEST, 0))
            }
            State::Connecting | State::Gone => None,
            State::Open if len > 0 => Some((DATA, len)),
            State::Open if self.outgoing.is_empty() && std::mem::take(&mut self.is_finishing) => {
                Some((SHUTDOWN, 0))
            }
            State::Open => (self.read().wrapping_sub(self.announced_as_read) >= WINDOW / 4)
                .then_some((CREDIT_UPDATE, 0)),
        }
    }

    /// Takes one of the guest's packets. Returns the operation that must answer it at once, if any.
    fn handle(&mut self, operation: u16, flags: u32, payload: &[u8]) -> Option<u16> {
        match (self.state, operation) {
            (State::Connecting, RESPONSE) => self.state = State::Open,
            (State::Open, DATA) if self.incoming.len() + payload.len() <= WINDOW as usize => {
                self.incoming.extend(payload);
                self.received = self.received.wrapping_add(payload.len().try_into().ok()?);
            }
            (State::Open, CREDIT_UPDATE) => {}
            (State::Open, CREDIT_REQUEST) => return Some(CREDIT_UPDATE),
            (State::Open, SHUTDOWN) if flags != DOES_NO_MORE => {
                self.guest_is_done |= flags == SENDS_NO_MORE
            }
            _ => {
                self.state = State::Gone;
                return (operation != RESET).then_some(RESET);
            }
        }
        None
    }
}

/// All streams, each under its port on the host.
pub struct Sockets {
    pub packets: VsockPackets,
    all: BTreeMap<u32, VsockSocket>,
    last_port: u32,
    last_serial: u64,
    /// It changes each time that an agent connects, or the device is reset.
    pub epoch: u64,
}

fn ports(ours: u32) -> [u32; 2] {
    match ours {
        MONITORS_PORT => [ours, EVENTS_PORT],
        _ if STREAM_PORTS.contains(&ours) => [ours, ours],
        _ => [ours, REQUESTS_PORT],
    }
}

impl Sockets {
    pub fn new(packets: VsockPackets) -> Self {
        Self { packets, all: BTreeMap::new(), last_port: MONITORS_PORT, last_serial: 0, epoch: 0 }
    }

    pub fn get(&mut self, port: u32) -> Option<&mut VsockSocket> {
        self.all.get_mut(&port)
    }

    pub fn streams(&mut self) -> impl Iterator<Item = (u32, &mut VsockSocket)> {
        self.all.range_mut(STREAM_PORTS).map(|(port, socket)| (*port, socket))
    }

    /// Opens a stream to the agent, with its first bytes.
    pub fn connect(&mut self, first: impl FnOnce(u32) -> Vec<u8>) -> u32 {
        self.last_port = self.last_port.checked_add(1).unwrap_or(MONITORS_PORT + 1);
        let socket =
            VsockSocket { outgoing: first(self.last_port).into(), ..VsockSocket::default() };
        self.all.insert(self.last_port, socket);
        self.last_port
    }

    pub fn close(&mut self, port: u32) {
        if let Some(mut socket) = self.all.remove(&port).filter(|it| it.state != State::Gone) {
            self.packets.send(socket.packet(ports(port), RESET, 0));
        }
    }

    /// Takes what the guest has sent. Returns whether there was anything.
    pub fn receive(&mut self) -> bool {
        const BATCH: usize = 64;
        let next = |this: &Self| this.packets.has_room().then(|| this.packets.receive()).flatten();
        (0..BATCH).map_while(|_| next(self).map(|packet| self.handle(&packet))).count() > 0
    }

    fn handle(&mut self, packet: &[u8]) {
        let Ok((header, payload)) = Header::read_from_prefix(packet) else {
            // The device sends an empty packet when it is reset.
            return self.lose_from(0);
        };
        let Header { dst_cid, src_port: theirs, dst_port: ours, op: operation, .. } = header;
        let payload = payload.get(..header.len as usize).unwrap_or_default();
        let is_for_us =
            (dst_cid, header.kind, [ours, theirs]) == (HOST_CID.into(), STREAM, ports(ours));
        let is_connect = is_for_us
            && operation == REQUEST
            && (ours == MONITORS_PORT || STREAM_PORTS.contains(&ours));
        if is_connect {
            if ours == MONITORS_PORT {
                self.lose_from(MONITORS_PORT);
            }
            self.last_serial += 1;
            let (state, serial) = (State::Open, self.last_serial);
            self.all.insert(ours, VsockSocket { state, serial, ..VsockSocket::default() });
        }
        let mut closed = VsockSocket { state: State::Gone, ..VsockSocket::default() };
        let socket = self.all.get_mut(&ours).filter(|_| is_for_us).unwrap_or(&mut closed);
        (socket.guests_window, socket.read_by_guest) = (header.buf_alloc, header.fwd_cnt);
        let answer = if is_connect {
            Some(RESPONSE)
        } else {
            socket.handle(operation, header.flags, payload)
        };
        if let Some(answer) = answer {
            self.packets.send(socket.packet([ours, theirs], answer, 0));
        }
    }

    fn lose_from(&mut self, port: u32) {
        self.all.range_mut(port..).for_each(|(_, socket)| socket.state = State::Gone);
        self.epoch += 1;
    }

    /// Sends one packet for each stream that has one due. Returns whether there was any.
    pub fn flush(&mut self) -> bool {
        let mut has_sent = false;
        if self.packets.has_room() {
            for (&port, socket) in &mut self.all {
                if let Some((operation, len)) = socket.next_step() {
                    self.packets.send(socket.packet(ports(port), operation, len));
                    has_sent = true;
                }
            }
        }
        has_sent
    }
}
