//! virtio-balloon, only for free page reporting. It never asks the guest for memory.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    ConfigRegisters, RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest,
};
use crate::state::{DeviceModel, EncodedState};

/// A guest that zeroes the pages that it frees reports none without this.
const PAGE_POISON: u64 = 1 << 4;
const PAGE_REPORTING: u64 = 1 << 5;
/// Linux and QEMU number only the queues that the features call for.
const REPORTING_QUEUE: usize = 2;
const POISON_FIELD: usize = 12;

/// Gives pages that the guest has freed back to the host. It takes addresses of this process, and each page either stays
/// as it is or becomes zeros.
pub type Discard = Box<dyn Fn(Range<usize>) + Send>;

/// What the guest expects a free page to hold.
#[derive(Default)]
struct Poison(Mutex<[u8; 4]>);

impl ConfigRegisters for Poison {
    fn read(&self, offset: usize, data: &mut [u8]) {
        crate::read_registers(&[&[0; POISON_FIELD][..], &*self.0.lock()].concat(), offset, data);
    }

    fn write(&self, offset: usize, data: &[u8]) {
        if let (POISON_FIELD, Ok(value)) = (offset, data.try_into()) {
            *self.0.lock() = value;
        }
    }
}

#[derive(Serialize, Deserialize)]
struct BalloonState {
    poison: [u8; 4],
}

pub struct VirtioBalloon {
    discard: Discard,
    poison: Arc<Poison>,
}

impl VirtioBalloon {
    pub fn new(discard: Discard) -> Self {
        Self { discard, poison: Arc::default() }
    }
}

impl VirtioDevice for VirtioBalloon {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            model: DeviceModel { name: "virtio-balloon", version: 1 },
            thread_name: "balloon",
            device_id: 5,
            pci_class: 0xff_00_00,
            features: PAGE_POISON | PAGE_REPORTING,
            queues: 3,
            config: Some(self.poison.clone()),
        }
    }

    fn serve(&mut self, queue: usize, request: VirtioRequest) -> ServeResult {
        if queue == REPORTING_QUEUE && *self.poison.0.lock() == [0; 4] {
            request.output.addresses().for_each(&self.discard);
        }
        Ok(RequestOutcome::Used(0))
    }

    fn reset(&mut self) {
        *self.poison.0.lock() = [0; 4];
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&BalloonState { poison: *self.poison.0.lock() })
    }

    fn restore(&mut self, state: &EncodedState) -> Result<()> {
        state.decode().map(|BalloonState { poison }| *self.poison.0.lock() = poison)
    }
}
