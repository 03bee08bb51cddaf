//! The common configuration structure of virtio over PCI: features, status and queue set-up.

use std::mem::offset_of;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_CONFIG_S_NEEDS_RESET,
    VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::QueueState;
use zerocopy::{Immutable, IntoBytes};

use super::{QUEUE_SIZE, VirtioDescription};
use crate::{read_registers, write_registers};

const NO_VECTOR: u16 = 0xffff;

const VERSION_1: u64 = 1 << VIRTIO_F_VERSION_1;
const EVENT_INDEX: u64 = 1 << VIRTIO_RING_F_EVENT_IDX;
const INDIRECT: u64 = 1 << VIRTIO_RING_F_INDIRECT_DESC;
const DRIVER_OK: u8 = VIRTIO_CONFIG_S_DRIVER_OK.to_le_bytes()[0];
const FEATURES_OK: u8 = VIRTIO_CONFIG_S_FEATURES_OK.to_le_bytes()[0];
const NEEDS_RESET: u8 = VIRTIO_CONFIG_S_NEEDS_RESET.to_le_bytes()[0];

/// `struct virtio_pci_common_cfg`.
#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub struct CommonConfig {
    device_feature_select: u32,
    device_feature: [u8; 4],
    driver_feature_select: u32,
    driver_feature: [u8; 4],
    config_msix_vector: u16,
    num_queues: u16,
    device_status: u8,
    config_generation: u8,
    queue_select: u16,
    queue_size: u16,
    queue_msix_vector: u16,
    queue_enable: u16,
    queue_notify_off: u16,
    queue_addresses: [[u8; 8]; 3],
}

impl CommonConfig {
    pub const SIZE: u32 = 0x38;
}

const _: () = assert!(size_of::<CommonConfig>() == CommonConfig::SIZE as usize);
const DEVICE_FEATURE_SELECT: usize = offset_of!(CommonConfig, device_feature_select);
const DRIVER_FEATURE_SELECT: usize = offset_of!(CommonConfig, driver_feature_select);
const DRIVER_FEATURE: usize = offset_of!(CommonConfig, driver_feature);
const CONFIG_VECTOR: usize = offset_of!(CommonConfig, config_msix_vector);
const DEVICE_STATUS: usize = offset_of!(CommonConfig, device_status);
const QUEUE_SELECT: usize = offset_of!(CommonConfig, queue_select);
const QUEUE_LENGTH: usize = offset_of!(CommonConfig, queue_size);
const QUEUE_VECTOR: usize = offset_of!(CommonConfig, queue_msix_vector);
const QUEUE_ENABLE: usize = offset_of!(CommonConfig, queue_enable);
const QUEUE_ADDRESSES: usize = offset_of!(CommonConfig, queue_addresses);

#[derive(Clone, Serialize, Deserialize)]
pub struct CommonState {
    pub offered: u64,
    accepted: [u8; 8],
    offered_select: u32,
    accepted_select: u32,
    pub status: u8,
    pub config_vector: u16,
    queue_select: u16,
    queues: Vec<QueueSetup>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct QueueSetup {
    size: u16,
    vector: u16,
    enabled: bool,
    /// Of the descriptor table, the driver's ring and the device's ring.
    addresses: [[u8; 8]; 3],
}

/// What a write means for the queues.
pub enum Transition {
    Start,
    Reset,
    Notify,
}

impl CommonState {
    pub fn new(description: &VirtioDescription) -> Self {
        let queue = QueueSetup { size: QUEUE_SIZE, vector: NO_VECTOR, ..QueueSetup::default() };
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

    pub fn queue_count(&self) -> usize {
        self.queues.len()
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
        let queue = self.queues.get(usize::from(self.queue_select)).copied().unwrap_or_default();
        let registers = CommonConfig {
            device_feature_select: self.offered_select,
            device_feature: half(self.offered.to_le_bytes(), self.offered_select),
            driver_feature_select: self.accepted_select,
            driver_feature: half(self.accepted, self.accepted_select),
            config_msix_vector: self.config_vector,
            num_queues: self.queues.len().try_into().unwrap_or(0),
            device_status: self.status,
            config_generation: 0,
            queue_select: self.queue_select,
            queue_size: queue.size,
            queue_msix_vector: queue.vector,
            queue_enable: queue.enabled.into(),
            queue_notify_off: 0,
            queue_addresses: queue.addresses,
        };
        read_registers(registers.as_bytes(), offset, data);
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) -> Option<Transition> {
        let mut bytes = [0; 4];
        read_registers(data, 0, &mut bytes);
        let word = u16::from_le_bytes([bytes[0], bytes[1]]);
        // Each queue has a vector, and one is for the configuration.
        let vector = if usize::from(word) <= self.queues.len() { word } else { NO_VECTOR };
        let negotiating = self.status & FEATURES_OK == 0;
        let settable = self.status & DRIVER_OK == 0;
        let queue = self.queues.get_mut(usize::from(self.queue_select));
        match (offset, data.len(), queue) {
            (DEVICE_FEATURE_SELECT, 4, _) => self.offered_select = u32::from_le_bytes(bytes),
            (DRIVER_FEATURE_SELECT, 4, _) => self.accepted_select = u32::from_le_bytes(bytes),
            (DRIVER_FEATURE, 4, _) if negotiating && self.accepted_select < 2 => {
                write_registers(&mut self.accepted, 4 * self.accepted_select as usize, data);
            }
            (CONFIG_VECTOR, 2, _) => self.config_vector = vector,
            (DEVICE_STATUS, 1, _) => return self.set_status(bytes[0]),
            (QUEUE_SELECT, 2, _) => self.queue_select = word,
            (QUEUE_LENGTH, 2, Some(queue)) if settable => queue.size = word,
            (QUEUE_VECTOR, 2, Some(queue)) => queue.vector = vector,
            (QUEUE_ENABLE, 2, Some(queue)) if settable && word == 1 => queue.enabled = true,
            (QUEUE_ADDRESSES.., _, Some(queue)) if settable => {
                write_registers(queue.addresses.as_flattened_mut(), offset - QUEUE_ADDRESSES, data);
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
