//! Holds the guest still while the scratch disk is full.
//!
//! The drivers of ATA and USB disks give a write up after a timeout, and the guest's data would then be lost. So a vCPU
//! that reaches any device goes on only when the write has found room.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// A device's end, or the board's.
#[derive(Default)]
pub struct DiskWait {
    waiting_devices: Arc<AtomicUsize>,
    is_waiting: bool,
}

impl DiskWait {
    pub fn for_device(&self) -> Self {
        Self { waiting_devices: self.waiting_devices.clone(), is_waiting: false }
    }

    /// Returns when to try the write again.
    pub(crate) fn begin(&mut self) -> Duration {
        if !std::mem::replace(&mut self.is_waiting, true) {
            self.waiting_devices.fetch_add(1, Ordering::AcqRel);
        }
        Duration::from_millis(500)
    }

    pub(crate) fn end(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.waiting_devices.fetch_sub(1, Ordering::AcqRel);
        }
    }

    pub fn holds_guest(&self) -> bool {
        self.waiting_devices.load(Ordering::Acquire) > 0
    }
}
