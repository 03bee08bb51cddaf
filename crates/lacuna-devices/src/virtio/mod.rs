//! Virtio 1.x devices on PCI.

mod balloon;
mod block;
mod cdrom;
mod common;
mod doorbell;
mod engine;
mod fs;
mod function;
mod gpu;
mod net;
mod registers;
mod request;
mod rng;
mod scsi;
mod sound;
mod tablet;
mod vsock;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

pub(crate) use self::balloon::Balloon;
pub use self::balloon::Discard;
pub(crate) use self::block::Block;
pub(crate) use self::fs::Fs;
pub(crate) use self::function::FunctionState;
pub use self::function::VirtioPci;
pub(crate) use self::gpu::{DisplayOutput, Gpu};
pub(crate) use self::net::Net;
use self::request::{DriverFault, VirtioRequest};
pub(crate) use self::rng::Rng;
pub(crate) use self::scsi::Scsi;
pub(crate) use self::sound::Sound;
pub use self::sound::{Backlog, Lost, SoundBackend};
pub(crate) use self::tablet::{PointerQueue, Tablet};
pub use self::vsock::Packets;
pub(crate) use self::vsock::Vsock;

const QUEUE_SIZE: u16 = 256;
/// The data segments of a request, beside its header and its status.
const MAX_SEGMENTS: u32 = QUEUE_SIZE as u32 - 2;

/// What a driver learns about a device.
pub(crate) struct VirtioDescription {
    name: &'static str,
    kind: u16,
    pci_class: u32,
    features: u64,
    queues: u16,
    config: Option<Arc<dyn ConfigRegisters>>,
}

/// A device's own registers. A vCPU reaches them without waiting for the device's work.
pub(crate) trait ConfigRegisters: Send + Sync {
    fn read(&self, offset: usize, data: &mut [u8]);
    fn write(&self, _offset: usize, _data: &[u8]) {}
}

impl ConfigRegisters for Vec<u8> {
    fn read(&self, offset: usize, data: &mut [u8]) {
        crate::read_registers(self, offset, data);
    }
}

pub(crate) enum RequestOutcome {
    /// With so many bytes of the request's output.
    Used(usize),
    /// The request stays first in its ring.
    Later,
}

/// What a device's worker sleeps until.
pub(crate) enum WakeOn {
    Driver,
    /// The driver, [`VirtioDevice::source`], or that time.
    Anything(Option<Instant>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum DeviceState {
    Gpu(gpu::Scene),
    Sound(Vec<sound::Stream>),
    Vsock { has_had_stream: bool },
    Balloon { poison: [u8; 4] },
}

/// A device's own logic, apart from the transport and the thread that runs it.
pub(crate) trait VirtioDevice: Send {
    fn describe(&self) -> VirtioDescription;

    /// The driver is ready, and has accepted these.
    fn start(&mut self, _features: u64) {}

    fn serve(
        &mut self,
        queue: usize,
        request: VirtioRequest,
    ) -> Result<RequestOutcome, DriverFault>;

    /// Does what the time has come for. Returns whether time alone can make more due.
    fn tick(&mut self) -> bool {
        false
    }

    /// Readable when the back end has something. It is always the same one.
    fn source(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Only the worker calls it, each time before it sleeps.
    fn before_sleep(&mut self) -> WakeOn {
        WakeOn::Driver
    }

    /// Zeroes what the device holds of the guest's data.
    fn reset(&mut self) {}

    fn save(&self) -> Option<DeviceState> {
        None
    }

    fn restore(&mut self, _state: DeviceState) {}

    /// The machine has been restored, with a back end that knows nothing of its past.
    fn after_restore(&mut self) {}
}
