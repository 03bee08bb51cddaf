//! Takes requests from a device's rings, and gives them to its logic.

use std::num::Wrapping;
use std::sync::atomic::{AtomicBool, Ordering};

use virtio_queue::{Queue, QueueOwnedT, QueueState, QueueT};
use vm_memory::{Bytes, GuestAddress};

use super::common::CommonState;
use super::{DriverFault, RequestOutcome, VirtioDevice, VirtioRequest};
use crate::GuestMemory;
use crate::buffers::Pause;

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

    /// Counts the requests that the driver has made in all queues, and wraps.
    pub fn offered(&self) -> u16 {
        let queues = self.queues.iter().filter(|queue| queue.ready());
        let counts = queues.flat_map(|queue| queue.avail_idx(&self.memory, Ordering::Acquire));
        counts.sum::<Wrapping<u16>>().0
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
        if let RequestOutcome::NeedsRoom(len) = outcome {
            queue.go_to_previous_position();
            return serve_merged(&mut *self.device, index, queue, memory, len, &pause);
        }
        let (RequestOutcome::Used(written), false) = (outcome, pause.has_cut_short()) else {
            queue.go_to_previous_position();
            return Ok(EngineStep::Idle);
        };
        queue.add_used(memory, head, used_len(written)?)?;
        Ok(EngineStep::Served { interrupt: queue.needs_notification(memory)? })
    }
}

fn used_len(written: usize) -> Result<u32, DriverFault> {
    u32::try_from(written).or(Err(DriverFault("a request is too long")))
}

/// Serves as many chains as one request, as hold `len` bytes.
fn serve_merged(
    device: &mut dyn VirtioDevice,
    index: usize,
    queue: &mut Queue,
    memory: &GuestMemory,
    len: usize,
    pause: &Pause,
) -> Result<EngineStep, DriverFault> {
    let (first, mut merged, mut heads) = (queue.next_avail(), None::<VirtioRequest>, Vec::new());
    let is_full = |it: &mut VirtioRequest, size| it.output.len() >= len || it.chains == size;
    let request = loop {
        if let Some(request) = merged.take_if(|it| is_full(it, queue.size())) {
            break request;
        }
        let Some(chain) = queue.iter(memory)?.next() else {
            // The doorbell is wanted for the buffer after these.
            if queue.enable_notification(memory)? {
                continue;
            }
            queue.set_next_avail(first);
            return Ok(EngineStep::Idle);
        };
        let head = chain.head_index();
        let next = VirtioRequest::new(memory, chain, false, pause)?;
        heads.push((head, next.output.len()));
        match &mut merged {
            Some(request) => request.merge(next),
            None => merged = Some(next),
        }
    };
    let RequestOutcome::Used(mut left) = device.serve(index, request)? else {
        return Err(DriverFault("its ring cannot hold one frame"));
    };
    // The driver must see all of them at once, and only `add_used` shows it any.
    let (count, first_used) = (heads.len(), queue.next_used());
    for (position, (head, room)) in heads.into_iter().enumerate() {
        let written = used_len(room.min(left))?;
        left = left.saturating_sub(room);
        if position + 1 == count {
            queue.add_used(memory, head, written)?;
        } else {
            let entry = queue.used_ring() + 4 + 8 * u64::from(queue.next_used() % queue.size());
            let stored = memory.write_obj([head.into(), written], GuestAddress(entry));
            stored.or(Err(DriverFault("a ring lies outside RAM")))?;
            queue.set_next_used(queue.next_used().wrapping_add(1));
        }
    }
    // The queue knows only of the last, and the driver may wait for any of them.
    let interrupt = queue.needs_notification(memory)?;
    let used_event = GuestAddress(queue.avail_ring() + 4 + 2 * u64::from(queue.size()));
    let is_among = |event: u16| usize::from(event.wrapping_sub(first_used)) < count;
    Ok(EngineStep::Served {
        interrupt: interrupt || memory.read_obj(used_event).is_ok_and(is_among),
    })
}
