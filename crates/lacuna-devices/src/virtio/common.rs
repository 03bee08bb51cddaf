//! The common configuration structure of virtio over PCI: features, status and queue set-up.

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_CONFIG_S_NEEDS_RESET,
    VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::QueueState;

use super::{QUEUE_SIZE, VirtioDescription};

const NO_VECTOR: u16 = 0xffff;

const VERSION_1: u64 = 1 << VIRTIO_F_VERSION_1;
const EVENT_INDEX: u64 = 1 << VIRTIO_RING_F_EVENT_IDX;
const INDIRECT: u64 = 1 << VIRTIO_RING_F_INDIRECT_DESC;
const DRIVER_OK: u8 = VIRTIO_CONFIG_S_DRIVER_OK.to_le_bytes()[0];
const FEATURES_OK: u8 = VIRTIO_CONFIG_S_FEATURES_OK.to_le_bytes()[0];
const NEEDS_RESET: u8 = VIRTIO_CONFIG_S_NEEDS_RESET.to_le_bytes()[0];

#[derive(Clone, Serialize, Deserialize)]
pub struct CommonState {
    offered: u64,
    accepted: [u8; 8],
    offered_select: u32,
    accepted_select: u32,
    status: u8,
    pub config_vector: u16,
    queue_select: u16,
    queues: Vec<QueueSetup>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct QueueSetup {
    size: u16,
    vector: u16,
    enabled: bool,
    /// The descriptor table, the driver's ring and the device's ring.
    addresses: [[u8; 8]; 3],
}

/// What a write to the status register means for the queues.
pub enum Transition {
    Start,
    Reset,
}

impl CommonState {
    pub const SIZE: u32 = 0x38;

    pub fn new(description: &VirtioDescription) -> Self {
        let queue = QueueSetup {
            size: QUEUE_SIZE,
            vector: NO_VECTOR,
            enabled: false,
            addresses: [[0; 8]; 3],
        };
        Self {
            offered: description.features | VERSION_1 | EVENT_INDEX | INDIRECT,
            accepted: [0; 8],
            offered_select: 0,
            accepted_select: 0,
            status: 0,
            config_vector: NO_VECTOR,
            queue_select: 0,
            queues: vec![queue; description.queues.into()],
        }
    }

    pub fn is_running(&self) -> bool {
        self.status & (DRIVER_OK | FEATURES_OK | NEEDS_RESET) == DRIVER_OK | FEATURES_OK
    }

    pub fn features(&self) -> u64 {
        u64::from_le_bytes(self.accepted)
    }

    pub fn demand_reset(&mut self) {
        self.status |= NEEDS_RESET;
    }

    pub fn queue_vector(&self, queue: usize) -> u16 {
        self.queues.get(queue).map_or(NO_VECTOR, |queue| queue.vector)
    }

    /// The queues as the driver set them up, still unchecked.
    pub fn queue_states(&self) -> impl Iterator<Item = QueueState> {
        self.queues.iter().map(|queue| {
            let [desc_table, avail_ring, used_ring] = queue.addresses.map(u64::from_le_bytes);
            QueueState {
                max_size: QUEUE_SIZE,
                size: queue.size,
                ready: queue.enabled,
                event_idx_enabled: self.features() & EVENT_INDEX != 0,
                desc_table,
                avail_ring,
                used_ring,
                ..QueueState::default()
            }
        })
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        let half = |bits: [u8; 8], select: u32| {
            bits.as_chunks::<4>().0.get(select as usize).copied().unwrap_or_default()
        };
        let mut image = Vec::with_capacity(Self::SIZE as usize);
        image.extend(self.offered_select.to_le_bytes());
        image.extend(half(self.offered.to_le_bytes(), self.offered_select));
        image.extend(self.accepted_select.to_le_bytes());
        image.extend(half(self.accepted, self.accepted_select));
        image.extend(self.config_vector.to_le_bytes());
        image.extend(&self.queues.len().to_le_bytes()[..2]);
        image.extend([self.status, 0]);
        image.extend(self.queue_select.to_le_bytes());
        if let Some(queue) = self.queues.get(usize::from(self.queue_select)) {
            // All queues share one doorbell, at offset 0.
            image.extend(
                [queue.size, queue.vector, queue.enabled.into(), 0]
                    .map(u16::to_le_bytes)
                    .as_flattened(),
            );
            image.extend(queue.addresses.as_flattened());
        }
        crate::read_registers(&image, offset, data);
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) -> Option<Transition> {
        // One vector for configuration changes, and one for each queue.
        let vectors = self.queues.len() + 1;
        let vector = |bytes| Some(u16::from_le_bytes(bytes)).filter(|&v| usize::from(v) < vectors);
        let negotiating = self.status & FEATURES_OK == 0;
        let settable = self.status & DRIVER_OK == 0;
        let queue = self.queues.get_mut(usize::from(self.queue_select));
        match (offset, data, queue) {
            (0x00, &[a, b, c, d], _) => self.offered_select = u32::from_le_bytes([a, b, c, d]),
            (0x08, &[a, b, c, d], _) => self.accepted_select = u32::from_le_bytes([a, b, c, d]),
            (0x0c, [_, _, _, _], _) if negotiating && self.accepted_select < 2 => {
                self.accepted[4 * self.accepted_select as usize..][..4].copy_from_slice(data);
            }
            (0x10, &[a, b], _) => self.config_vector = vector([a, b]).unwrap_or(NO_VECTOR),
            (0x14, &[status], _) => return self.set_status(status),
            (0x16, &[a, b], _) => self.queue_select = u16::from_le_bytes([a, b]),
            (0x18, &[a, b], Some(queue)) if settable => queue.size = u16::from_le_bytes([a, b]),
            (0x1a, &[a, b], Some(queue)) => queue.vector = vector([a, b]).unwrap_or(NO_VECTOR),
            (0x1c, [1, 0], Some(queue)) if settable => queue.enabled = true,
            (0x20.., _, Some(queue)) if settable => {
                crate::write_registers(queue.addresses.as_flattened_mut(), offset - 0x20, data);
            }
            _ => {}
        }
        None
    }

    fn set_status(&mut self, mut status: u8) -> Option<Transition> {
        if status == 0 {
            return Some(Transition::Reset);
        }
        let accepted = self.features();
        if accepted & !self.offered != 0 || accepted & VERSION_1 == 0 {
            status &= !FEATURES_OK;
        }
        let was_running = self.is_running();
        // Only a reset clears a bit.
        self.status |= status & !NEEDS_RESET;
        (self.is_running() && !was_running).then_some(Transition::Start)
    }
}
