//! What devices need from a hypervisor. A guest chooses the arguments, so nothing here may fail
//! loudly.

use std::sync::Arc;

use vmm_sys_util::eventfd::EventFd;

use crate::GuestMemory;

pub trait Interrupts: Send + Sync {
    fn set_line(&self, line: u8, asserted: bool);
    fn send_msi(&self, address: u64, data: u32);
}

/// Turns the guest's writes to an address into events, without stopping its vCPU.
pub trait Doorbells: Send + Sync {
    /// Returns whether it worked. If not, the writes arrive as ordinary MMIO.
    fn attach(&self, address: u64, event: &EventFd) -> bool;
    fn detach(&self, address: u64, event: &EventFd);
}

/// A VGA card's RAM, which is private memory.
pub trait VideoRam: Send + Sync {
    /// It starts at address 0.
    fn memory(&self) -> &GuestMemory;

    /// Shows it to the guest at this address. If that fails, the accesses arrive as ordinary MMIO.
    fn move_to(&self, address: Option<u64>);
}

#[derive(Clone)]
pub struct Wiring {
    pub memory: GuestMemory,
    pub interrupts: Arc<dyn Interrupts>,
    pub doorbells: Arc<dyn Doorbells>,
}
