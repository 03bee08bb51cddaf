//! Virtio 1.x devices. Each implements [`VirtioDevice`], and [`VirtioPci`] puts it on the bus.
//!
//! Virtio's structures are little-endian, as the host is, so their fields are plain integers.

mod balloon;
mod block;
mod common;
mod engine;
mod fs;
mod function;
mod gpu;
mod input;
mod mem;
mod net;
mod registers;
mod request;
mod rng;
mod scsi;
mod sound;
mod tablet;
mod touchpad;
mod vsock;

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use anyhow::Result;
use lacuna_sandbox::Policy;

pub use self::balloon::{Discard, VirtioBalloon};
pub use self::block::VirtioBlock;
pub use self::fs::VirtioFs;
pub use self::function::VirtioPci;
pub(crate) use self::gpu::{DisplayOutput, VirtioGpu};
pub use self::mem::VirtioMem;
pub use self::net::VirtioNet;
pub use self::request::VirtioRequest;
pub use self::rng::VirtioRng;
pub use self::scsi::VirtioScsi;
pub use self::sound::VirtioSound;
pub(crate) use self::tablet::{PointerQueue, VirtioTablet};
pub(crate) use self::touchpad::{TouchQueue, VirtioTouchpad};
pub use self::vsock::{VirtioVsock, VsockPackets};
pub use crate::buffers::{Buffers, DriverFault};
pub use crate::doorbell::WakeOn;
use crate::state::{DeviceModel, EncodedState};

const QUEUE_SIZE: u16 = 256;
/// The data segments of a request, beside its header and its status.
const MAX_SEGMENTS: u32 = QUEUE_SIZE as u32 - 2;

/// A device's own logic, apart from the transport and the thread that runs it. `rng.rs` is the smallest.
pub trait VirtioDevice: Send + 'static {
    fn describe(&self) -> VirtioDescription;

    /// The system calls that its worker makes in the methods below. A reset, a start and a restore also run on a
    /// vCPU's thread or the supervisor's, so they make none.
    fn policy() -> Policy
    where
        Self: Sized,
    {
        Policy::default()
    }

    /// The driver is ready, and has accepted these features.
    fn start(&mut self, _features: u64) {}

    fn serve(&mut self, queue: usize, request: VirtioRequest) -> ServeResult;

    /// Does what the time has come for. Returns whether the worker is to call it again soon, unasked.
    fn tick(&mut self) -> bool {
        false
    }

    /// A descriptor that is readable when the back end has something. The transport asks once.
    fn source(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// The worker calls it each time before it sleeps.
    fn before_sleep(&mut self) -> WakeOn {
        WakeOn::Driver
    }

    /// Returns to the state at power-on, and zeroes what the device holds of the guest's data.
    fn reset(&mut self) {}

    /// The transport saves the features and the queues.
    fn save(&self) -> Result<EncodedState> {
        Ok(EncodedState::default())
    }

    /// The device has just been reset. The state comes from a file, so it is checked before use.
    fn restore(&mut self, _state: &EncodedState) -> Result<()> {
        Ok(())
    }

    /// The machine is a new copy of a saved one, and the back end knows nothing of its past. Returns whether the driver
    /// must read the configuration again.
    fn after_restore(&mut self) -> bool {
        false
    }
}

pub struct VirtioDescription {
    pub model: DeviceModel,
    pub thread_name: &'static str,
    /// From the list of device types in virtio's specification.
    pub device_id: u16,
    pub pci_class: u32,
    /// The device's own. The transport adds its part.
    pub features: u64,
    pub queues: u16,
    pub config: Option<Arc<dyn ConfigRegisters>>,
}

/// A device's own configuration structure. A vCPU reaches it without waiting for the worker.
pub trait ConfigRegisters: Send + Sync {
    fn read(&self, offset: usize, data: &mut [u8]);
    fn write(&self, _offset: usize, _data: &[u8]) {}
}

/// A configuration that never changes.
impl ConfigRegisters for Vec<u8> {
    fn read(&self, offset: usize, data: &mut [u8]) {
        crate::read_registers(self, offset, data);
    }
}

pub type ServeResult = Result<RequestOutcome, DriverFault>;

pub enum RequestOutcome {
    /// The request is done, and so many bytes of its output were written.
    Used(usize),
    /// The request stays first in its ring.
    Later,
    /// It comes again with the next requests' output added, once that has so many bytes, or is the whole ring.
    NeedsRoom(usize),
}
