//! An endpoint: takes tasks from its ring, and has one transfer at a time out with the device.

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use super::context::{self, Context};
use super::ring::{Broken, Code, Ring, Trb, kind};
use super::task::Task;
use super::{MAX_BULK, MAX_INTERRUPT, TransferStatus, UsbPipe, UsbTransfer};
use crate::GuestMemory;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Disabled,
    Running,
    Halted,
    Stopped,
}

#[derive(Serialize, Deserialize)]
pub struct XhciEndpoint {
    /// Where the driver reads its context.
    output_context: u64,
    pub context: Context,
    pub state: State,
    pub ring: Ring,
    /// Whether the ring may hold a task.
    pub is_rung: bool,
    /// It outlasts a stop, so that a restart neither loses nor repeats a transfer.
    #[serde(skip)]
    work: Option<Work>,
}

struct Work {
    task: Task,
    moved: usize,
    stage: Stage,
}

enum Stage {
    Ready,
    Out {
        ticket: u64,
        len: usize,
    },
    Back {
        transfer: UsbTransfer,
        len: usize,
        status: TransferStatus,
    },
    /// A retry fails too, since nobody knows how much the device took.
    Failed(Code),
}

pub enum EndpointStep {
    Idle,
    Submit(UsbTransfer),
    /// The task is over, with these events.
    Ended(Vec<Trb>),
}

impl XhciEndpoint {
    pub fn new(output_context: u64, context: Context, memory: &GuestMemory) -> Self {
        let high = u64::from(context.get(context::TR_DEQUEUE_POINTER_HI));
        let ring = Ring::at(high << 32 | u64::from(context.get(context::TR_DEQUEUE_POINTER_LO)));
        let mut endpoint = Self {
            output_context,
            context,
            state: State::Running,
            ring,
            is_rung: false,
            work: None,
        };
        endpoint.enter(State::Running, memory);
        endpoint
    }

    /// What a checkpoint keeps. Its task starts again from the ring.
    pub fn without_work(&self) -> Self {
        Self { work: None, ..*self }
    }

    pub fn enter(&mut self, state: State, memory: &GuestMemory) {
        self.state = state;
        self.context = self.context.with(context::EP_STATE, state as u32);
        let pointer = self.ring.pointer();
        let shown =
            self.context.with(context::TR_DEQUEUE_POINTER_LO, (pointer & 0xffff_ffff) as u32);
        let shown = shown.with(context::TR_DEQUEUE_POINTER_HI, (pointer >> 32) as u32);
        let _ = memory.write_obj(shown.0, GuestAddress(self.output_context));
    }

    /// Returns whether a transfer is out, which the caller then cancels.
    pub fn abandon(&mut self) -> bool {
        matches!(self.work.take(), Some(Work { stage: Stage::Out { .. }, .. }))
    }

    /// Returns the event for a task that is under way.
    pub fn stop(&mut self, memory: &GuestMemory) -> Option<Trb> {
        self.enter(State::Stopped, memory);
        let address = self.work.as_ref()?.task.start.dequeue;
        Some(Trb::event(kind::TRANSFER_EVENT, address, Code::StoppedLengthInvalid, 0))
    }

    /// Returns as [`XhciEndpoint::abandon`], for a task that the driver changed while it was stopped.
    pub fn ring_doorbell(&mut self, memory: &GuestMemory) -> bool {
        self.is_rung = true;
        if self.state != State::Stopped {
            return false;
        }
        self.enter(State::Running, memory);
        let task = Task::fetch(self.ring, memory).ok().flatten();
        task.as_ref() != self.work.as_ref().map(|work| &work.task) && self.abandon()
    }

    /// Keeps the result for the next step. That of an abandoned transfer is dropped.
    pub fn take_back(&mut self, transfer: UsbTransfer, status: TransferStatus) {
        if let Some(work) = &mut self.work
            && let Stage::Out { ticket, len } = work.stage
            && ticket == transfer.ticket
        {
            work.stage = Stage::Back { transfer, len, status };
        }
    }

    /// The device is gone.
    pub fn fail(&mut self) {
        if let Some(work) = &mut self.work {
            work.stage = Stage::Failed(Code::TransactionError);
        }
    }

    pub fn reads_ring_next(&self) -> bool {
        self.state == State::Running && self.is_rung && self.work.is_none()
    }

    /// A whole number of packets, so that a cut ends no transfer early.
    fn longest_transfer(&self) -> usize {
        const INTERRUPT_OUT: u32 = 3;
        const INTERRUPT_IN: u32 = 7;
        let limit = match self.context.get(context::EP_TYPE) {
            INTERRUPT_OUT | INTERRUPT_IN => MAX_INTERRUPT,
            _ => MAX_BULK,
        };
        let packet = (self.context.get(context::MAX_PACKET_SIZE) as usize).clamp(1, 1024);
        limit / packet * packet
    }

    /// `port` is `None` once the device is gone. A new transfer gets `ticket`.
    pub fn step(
        &mut self,
        (port, endpoint): (Option<u8>, u8),
        ticket: u64,
        memory: &GuestMemory,
    ) -> Result<EndpointStep, Broken> {
        if self.state != State::Running {
            return Ok(EndpointStep::Idle);
        }
        let Some(mut work) =
            self.work.take().map_or_else(|| self.fetch(endpoint, memory), |it| Ok(Some(it)))?
        else {
            return Ok(EndpointStep::Idle);
        };
        let is_finished = work.task.is_idle() || work.absorb(memory);
        let step = match (&work.stage, port) {
            _ if is_finished => {
                self.ring = work.task.after;
                // FreeBSD frees the link that ends a transfer together with that transfer.
                self.ring.follow_links(memory)?;
                return Ok(EndpointStep::Ended(work.task.events(work.moved, None)));
            }
            (Stage::Ready, Some(port)) => {
                let pipe = UsbPipe { port, endpoint };
                EndpointStep::Submit(work.next_transfer(
                    pipe,
                    ticket,
                    self.longest_transfer(),
                    memory,
                ))
            }
            (Stage::Ready, None) => self.halt(&work, Code::TransactionError, memory),
            (&Stage::Failed(code), _) => self.halt(&work, code, memory),
            _ => EndpointStep::Idle,
        };
        self.work = Some(work);
        Ok(step)
    }

    fn fetch(&mut self, endpoint: u8, memory: &GuestMemory) -> Result<Option<Work>, Broken> {
        let task = if self.is_rung { Task::fetch(self.ring, memory)? } else { None };
        self.is_rung = task.is_some();
        Ok(task.map(|task| {
            self.ring = task.start;
            let is_valid = task.is_valid(endpoint == 0, memory);
            let stage = if is_valid { Stage::Ready } else { Stage::Failed(Code::TrbError) };
            Work { task, moved: 0, stage }
        }))
    }

    fn halt(&mut self, work: &Work, code: Code, memory: &GuestMemory) -> EndpointStep {
        self.enter(State::Halted, memory);
        EndpointStep::Ended(work.task.events(work.moved, Some(code)))
    }
}

impl Work {
    fn next_transfer(
        &mut self,
        pipe: UsbPipe,
        ticket: u64,
        longest: usize,
        memory: &GuestMemory,
    ) -> UsbTransfer {
        let mut len = longest.min(self.task.len() - self.moved);
        let setup = self.task.setup().map(|mut setup| {
            len = len.min(u16::from_le_bytes([setup[6], setup[7]]).into());
            setup[6..].copy_from_slice(&len.to_le_bytes()[..2]);
            setup
        });
        let mut transfer = UsbTransfer { pipe, setup, data: vec![0; len], ticket };
        if !transfer.is_inward() {
            self.task.gather(self.moved, &mut transfer.data, memory);
        }
        self.stage = Stage::Out { ticket, len };
        transfer
    }

    /// Applies a transfer that has come back, and returns whether the task has then succeeded.
    fn absorb(&mut self, memory: &GuestMemory) -> bool {
        let Stage::Back { transfer, len, status } = &self.stage else { return false };
        let data = &transfer.data[..transfer.data.len().min(*len)];
        if transfer.is_inward() {
            self.task.scatter(self.moved, data, memory);
        }
        self.moved += data.len();
        let is_last =
            data.len() < *len || transfer.setup.is_some() || self.moved == self.task.len();
        self.stage = match status {
            TransferStatus::Done => Stage::Ready,
            TransferStatus::Stalled => Stage::Failed(Code::Stall),
            TransferStatus::Babbled => Stage::Failed(Code::Babble),
            TransferStatus::Failed => Stage::Failed(Code::TransactionError),
        };
        is_last && matches!(self.stage, Stage::Ready)
    }
}
