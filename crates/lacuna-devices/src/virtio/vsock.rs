//! virtio-vsock. It only moves packets, and its back end keeps track of their streams.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use lacuna_base::Notifier;
use lacuna_protocol::guest::GUEST_CID;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use super::function::VirtioState;
use super::{
    DriverFault, RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest,
    WakeOn,
};
use crate::state::{BoardState, DeviceModel, EncodedState};

const RECEIVE_QUEUE: usize = 0;
const TRANSMIT_QUEUE: usize = 1;
const RESPONSE: u16 = 2;
const TRANSPORT_RESET: [u8; 4] = [0; 4];

/// `struct virtio_vsock_hdr`.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
struct PacketHeader {
    source_cid: U64,
    destination_cid: U64,
    source_port: U32,
    destination_port: U32,
    len: U32,
    kind: U16,
    operation: U16,
    flags: U32,
    buffer_size: U32,
    forwarded: U32,
}

struct Side {
    inbox: Mutex<VecDeque<Vec<u8>>>,
    notifier: Notifier,
}

/// One end of the channel between the device and its back end. An empty packet says that the device was
/// reset.
#[derive(Clone)]
pub struct VsockPackets {
    ours: Arc<Side>,
    theirs: Arc<Side>,
}

impl VsockPackets {
    pub const HEADER: usize = size_of::<PacketHeader>();
    pub const LONGEST: usize = Self::HEADER + (64 << 10);
    const MAX_WAITING: usize = 32;

    pub fn pair() -> io::Result<[Self; 2]> {
        let side =
            || Notifier::new().map(|notifier| Arc::new(Side { inbox: Mutex::default(), notifier }));
        let first = side()?;
        let second = side()?;
        Ok([
            Self { ours: first.clone(), theirs: second.clone() },
            Self { ours: second, theirs: first },
        ])
    }

    /// Readable when a packet has come, and when there is room again.
    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.ours.notifier.as_fd()
    }

    /// Returns whether it was readable.
    pub fn clear_notifier(&self) -> bool {
        self.ours.notifier.clear()
    }

    /// A sender holds its packets back while this is false.
    pub fn has_room(&self) -> bool {
        self.theirs.inbox.lock().len() < Self::MAX_WAITING
    }

    pub fn send(&self, packet: Vec<u8>) {
        let mut inbox = self.theirs.inbox.lock();
        if packet.is_empty() {
            inbox.clear();
        }
        inbox.push_back(packet);
        self.theirs.notifier.notify();
    }

    pub fn receive(&self) -> Option<Vec<u8>> {
        let mut inbox = self.ours.inbox.lock();
        if inbox.len() == Self::MAX_WAITING {
            self.theirs.notifier.notify();
        }
        inbox.pop_front()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct VsockState {
    /// Whether the back end has accepted a stream, which it does only for the agent.
    has_had_stream: bool,
}

impl BoardState {
    /// Whether the guest's agent had connected.
    pub fn has_agent(&self) -> bool {
        let transport =
            self.devices.get("vsock").and_then(|it| it.data.decode::<VirtioState>().ok());
        transport.is_some_and(|it| it.device.decode().is_ok_and(|it: VsockState| it.has_had_stream))
    }
}

pub struct VirtioVsock {
    packets: VsockPackets,
    state: VsockState,
    /// The guest has yet to hear that its streams are gone.
    is_new: bool,
}

impl VirtioVsock {
    pub fn new(packets: VsockPackets) -> Self {
        Self { packets, state: VsockState::default(), is_new: false }
    }

    fn transmit(&self, mut request: VirtioRequest) -> ServeResult {
        if !self.packets.has_room() {
            return Ok(RequestOutcome::Later);
        }
        let len = Some(request.input.len())
            .filter(|len| (VsockPackets::HEADER..=VsockPackets::LONGEST).contains(len));
        let mut packet = vec![0; len.ok_or(DriverFault("a packet is too short or too long"))?];
        request.input.read(&mut packet)?;
        self.packets.send(packet);
        Ok(RequestOutcome::Used(0))
    }

    /// A packet that is longer than the buffer goes in several.
    fn deliver(&mut self, mut request: VirtioRequest) -> ServeResult {
        let room = Some(request.output.len())
            .filter(|room| *room > VsockPackets::HEADER)
            .ok_or(DriverFault::TOO_SHORT)?;
        let Some(mut packet) = self.packets.receive() else { return Ok(RequestOutcome::Later) };
        let payload = VsockPackets::HEADER.min(packet.len())..room.min(packet.len());
        let (header, _) =
            PacketHeader::mut_from_prefix(&mut packet).or(Err(DriverFault::TOO_SHORT))?;
        header.len.set(payload.len().try_into().unwrap_or(0));
        self.state.has_had_stream |= header.operation.get() == RESPONSE;
        let written = request.output.write(&packet);
        if written < packet.len() {
            packet.drain(payload);
            self.packets.ours.inbox.lock().push_front(packet);
        }
        Ok(RequestOutcome::Used(written))
    }
}

impl VirtioDevice for VirtioVsock {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            model: DeviceModel { name: "virtio-vsock", version: 1 },
            thread_name: "vsock",
            device_id: 19,
            pci_class: 0x07_80_00,
            features: 0,
            queues: 3,
            config: Some(Arc::new(u64::from(GUEST_CID).to_le_bytes().to_vec())),
        }
    }

    fn source(&self) -> Option<BorrowedFd<'_>> {
        Some(self.packets.notifier())
    }

    fn before_sleep(&mut self) -> WakeOn {
        WakeOn::Anything(self.packets.clear_notifier().then(Instant::now))
    }

    fn serve(&mut self, queue: usize, mut request: VirtioRequest) -> ServeResult {
        match queue {
            TRANSMIT_QUEUE => self.transmit(request),
            RECEIVE_QUEUE => self.deliver(request),
            _ if std::mem::take(&mut self.is_new) => {
                Ok(RequestOutcome::Used(request.output.write(&TRANSPORT_RESET)))
            }
            _ => Ok(RequestOutcome::Later),
        }
    }

    fn reset(&mut self) {
        self.packets.ours.inbox.lock().clear();
        self.packets.send(Vec::new());
        self.state = VsockState::default();
        self.is_new = false;
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.state)
    }

    fn restore(&mut self, state: &EncodedState) -> Result<()> {
        state.decode().map(|state| self.state = state)
    }

    fn after_restore(&mut self) -> bool {
        self.is_new = true;
        false
    }
}
