//! The trait by which any device, PCI or not, plugs into the bus.

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use lacuna_sandbox::Policy;

use crate::state::{DeviceModel, EncodedState};

/// A device on the bus. Any vCPU may call it at any time, so it keeps its state behind a lock.
///
/// The guest chooses every offset, length and value. An access has 1 to 8 bytes and starts inside its region, but it
/// may be unaligned, and may run past the region's end.
pub trait BusDevice: Any + Send + Sync {
    fn model(&self) -> DeviceModel;

    /// The ports and memory at which it always answers. The bus asks once.
    fn fixed_ranges(&self) -> Vec<AddressRange> {
        Vec::new()
    }

    /// `data` comes filled with ones, which is what the guest gets if the device leaves it alone.
    fn read(&self, region: Region, offset: u64, data: &mut [u8]);

    fn write(&self, region: Region, offset: u64, data: &[u8]) -> Option<WriteEffect>;

    /// Returns to the state at power-on, and zeroes what it holds of the guest's data.
    fn reset(&self);

    /// Once a pause has returned, the device's own thread must leave guest memory alone.
    fn set_paused(&self, _is_paused: bool) {}

    /// The device is paused. The bus saves a PCI function's configuration space and interrupts for it.
    fn save(&self) -> Result<EncodedState> {
        Ok(EncodedState::default())
    }

    /// The device is paused, and has just been reset. The state comes from a file, so it is checked before use.
    fn restore(&self, _state: &EncodedState) -> Result<()> {
        Ok(())
    }

    /// The machine is a new copy of a saved one, and its back ends know nothing of its past.
    fn after_restore(&self) {}

    /// The device's thread, if it has work that a vCPU must not wait for. The bus asks once.
    fn worker(self: Arc<Self>) -> Option<Worker> {
        None
    }

    /// Makes the worker's body return.
    fn stop_worker(&self) {}

    /// Does on the calling thread what the worker would do next.
    fn serve_pending(&self) {}
}

/// Which of its address ranges an access to a device is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// An index into [`BusDevice::fixed_ranges`].
    Fixed(usize),
    Bar(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressSpace {
    Ports,
    Memory,
}

impl AddressSpace {
    /// What the trace calls a place in it.
    pub(crate) fn noun(self) -> &'static str {
        if self == Self::Ports { "port" } else { "address" }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct AddressRange {
    pub space: AddressSpace,
    pub start: u64,
    pub len: u64,
}

impl AddressRange {
    pub fn ports(first: u16, count: u16) -> Self {
        Self { space: AddressSpace::Ports, start: first.into(), len: count.into() }
    }

    pub fn memory(start: u64, len: u64) -> Self {
        Self { space: AddressSpace::Memory, start, len }
    }

    pub(crate) fn offset_of(&self, space: AddressSpace, address: u64) -> Option<u64> {
        address.checked_sub(self.start).filter(|&offset| space == self.space && offset < self.len)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let has_start_of = |a: &Self, b: &Self| a.offset_of(b.space, b.start).is_some();
        has_start_of(self, other) || has_start_of(other, self)
    }
}

/// What a write asks of the world outside the board. It has no `Debug`, because a byte is session data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteEffect {
    /// A byte for the console.
    Transmit(u8),
    Reset,
    PowerOff,
}

/// A thread for the monitor to start.
pub struct Worker {
    pub name: &'static str,
    /// The system calls that it makes, beside those for locks, the heap, `write` and interrupts.
    pub policy: Policy,
    pub body: Box<dyn FnOnce() + Send>,
}
