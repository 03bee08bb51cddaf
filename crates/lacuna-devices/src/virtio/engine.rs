//! Takes requests from a device's rings, and gives them to its logic.

use std::sync::atomic::{AtomicBool, Ordering};

use virtio_queue::{Queue, QueueOwnedT, QueueState, QueueT};

use super::common::CommonState;
use super::request::Pause;
use super::{DriverFault, RequestOutcome, VirtioDevice, VirtioRequest};
use crate::GuestMemory;

pub struct Engine {
    pub device: Box<dyn VirtioDevice>,
    memory: GuestMemory,
    /// Empty unless the device is running.
    queues: Vec<Queue>,
}

pub enum EngineStep {
    Idle,
    Served { interrupt: bool },
}

impl From<virtio_queue::Error> for DriverFault {
    fn from(_: virtio_queue::Error) -> Self {
        Self("a ring has a bad size, address or index")
    }
}

impl Engine {
    pub fn new(device: Box<dyn VirtioDevice>, memory: GuestMemory) -> Self {
        Self { device, memory, queues: Vec::new() }
    }

    /// `positions` gives, for a restored device, how many requests each queue has served.
    pub fn start(&mut self, common: &CommonState, positions: &[u16]) -> Result<(), DriverFault> {
        let positions = positions.iter().copied().chain(std::iter::repeat(0));
        let checked = common.queue_states().zip(positions).map(|(state, position)| {
            let queue =
                Queue::try_from(QueueState { next_avail: position, next_used: position, ..state })?;
            if queue.ready() && !queue.is_valid(&self.memory) {
                Err(DriverFault("a ring lies outside RAM"))
            } else {
                Ok(queue)
            }
        });
        self.queues = checked.collect::<Result<_, _>>()?;
        self.device.start(common.features());
        Ok(())
    }

    pub fn positions(&self) -> Vec<u16> {
        self.queues.iter().map(Queue::next_avail).collect()
    }

    pub fn reset(&mut self) {
        self.queues.clear();
        self.device.reset();
    }

    /// Serves at most one request. After an error the engine is stopped.
    pub fn step(&mut self, index: usize, paused: &AtomicBool) -> Result<EngineStep, DriverFault> {
        self.serve_next(index, paused).inspect_err(|_| self.reset())
    }

    fn serve_next(&mut self, index: usize, paused: &AtomicBool) -> Result<EngineStep, DriverFault> {
        let memory = &self.memory;
        let queue = self.queues.get_mut(index).filter(|queue| queue.ready());
        let is_paused = || paused.load(Ordering::Acquire);
        let Some(queue) = queue.filter(|_| !is_paused()) else {
            return Ok(EngineStep::Idle);
        };
        let Some(chain) = queue.iter(memory)?.next() else {
            // A request that arrived just now rang no doorbell.
            let more = queue.enable_notification(memory)?;
            return Ok(if more {
                EngineStep::Served { interrupt: false }
            } else {
                EngineStep::Idle
            });
        };
        let head = chain.head_index();
        let pause = Pause::new(paused);
        let is_alone = queue.avail_idx(memory, Ordering::Acquire)?.0 == queue.next_avail();
        let outcome =
            self.device.serve(index, VirtioRequest::new(memory, chain, is_alone, &pause)?)?;
        let (RequestOutcome::Used(written), false) = (outcome, pause.has_cut_short()) else {
            queue.go_to_previous_position();
            return Ok(EngineStep::Idle);
        };
        queue.add_used(
            memory,
            head,
            u32::try_from(written).or(Err(DriverFault("a request is too long")))?,
        )?;
        Ok(EngineStep::Served { interrupt: queue.needs_notification(memory)? })
    }
}
