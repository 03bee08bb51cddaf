//! virtio-vsock. It only moves packets: their streams are its back end's affair.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use lacuna_base::Notifier;
use lacuna_protocol::guest::GUEST_CID;
use parking_lot::Mutex;

use super::{
    DeviceState, DriverFault, RequestOutcome, VirtioDescription, VirtioDevice, VirtioRequest,
    WakeOn,
};

const RECEIVE_QUEUE: usize = 0;
const TRANSMIT_QUEUE: usize = 1;
const LEN_FIELD: std::ops::Range<usize> = 24..28;
const OPERATION_FIELD: usize = 30;
const RESPONSE: u8 = 2;
const TRANSPORT_RESET: [u8; 4] = [0; 4];

struct Side {
    inbox: Mutex<VecDeque<Vec<u8>>>,
    notifier: Notifier,
}

/// One end of the way between the device and its back end. An empty packet says that the device was
/// reset.
#[derive(Clone)]
pub struct Packets {
    ours: Arc<Side>,
    theirs: Arc<Side>,
}

impl Packets {
    pub const HEADER: usize = 44;
    pub const LONGEST: usize = Self::HEADER + (64 << 10);
    const CROWD: usize = 32;

    pub fn pair() -> io::Result<[Self; 2]> {
        let side =
            || Notifier::new().map(|notifier| Arc::new(Side { inbox: Mutex::default(), notifier }));
        let (first, second) = (side()?, side()?);
        Ok([
            Self { ours: first.clone(), theirs: second.clone() },
            Self { ours: second, theirs: first },
        ])
    }

    /// It is rung when a packet has come, and when there is room again.
    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.ours.notifier.as_fd()
    }

    /// Returns whether it was ringing.
    pub fn clear_notifier(&self) -> bool {
        self.ours.notifier.clear()
    }

    /// A sender waits until there is.
    pub fn has_room(&self) -> bool {
        self.theirs.inbox.lock().len() < Self::CROWD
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
        if inbox.len() == Self::CROWD {
            self.theirs.notifier.notify();
        }
        inbox.pop_front()
    }
}

pub struct Vsock {
    packets: Packets,
    /// The back end accepts only the agent's.
    has_had_stream: bool,
    /// The guest has yet to hear that its streams are gone.
    is_new: bool,
}

impl Vsock {
    pub fn new(packets: Packets) -> Self {
        Self { packets, has_had_stream: false, is_new: false }
    }

    fn transmit(&self, mut request: VirtioRequest) -> Result<RequestOutcome, DriverFault> {
        if !self.packets.has_room() {
            return Ok(RequestOutcome::Later);
        }
        let len = Some(request.input.len())
            .filter(|len| (Packets::HEADER..=Packets::LONGEST).contains(len));
        let mut packet = vec![0; len.ok_or(DriverFault)?];
        request.input.read(&mut packet)?;
        self.packets.send(packet);
        Ok(RequestOutcome::Used(0))
    }

    /// A packet that is longer than the buffer goes in several.
    fn deliver(&mut self, mut request: VirtioRequest) -> Result<RequestOutcome, DriverFault> {
        let room =
            Some(request.output.len()).filter(|room| *room > Packets::HEADER).ok_or(DriverFault)?;
        let Some(mut packet) = self.packets.receive() else { return Ok(RequestOutcome::Later) };
        let payload = Packets::HEADER.min(packet.len())..room.min(packet.len());
        let len = u32::try_from(payload.len()).or(Err(DriverFault))?;
        packet.get_mut(LEN_FIELD).ok_or(DriverFault)?.copy_from_slice(&len.to_le_bytes());
        self.has_had_stream |= packet.get(OPERATION_FIELD) == Some(&RESPONSE);
        let written = request.output.write(&packet);
        if written < packet.len() {
            packet.drain(payload);
            self.packets.ours.inbox.lock().push_front(packet);
        }
        Ok(RequestOutcome::Used(written))
    }
}

impl VirtioDevice for Vsock {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            name: "vsock",
            kind: 19,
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

    fn serve(
        &mut self,
        queue: usize,
        mut request: VirtioRequest,
    ) -> Result<RequestOutcome, DriverFault> {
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
        (self.has_had_stream, self.is_new) = (false, false);
    }

    fn save(&self) -> Option<DeviceState> {
        Some(DeviceState::Vsock { has_had_stream: self.has_had_stream })
    }

    fn restore(&mut self, state: DeviceState) {
        self.has_had_stream = matches!(state, DeviceState::Vsock { has_had_stream: true });
    }

    fn after_restore(&mut self) {
        self.is_new = true;
    }
}
