//! Virtio 1.x devices on PCI.

mod block;
mod cdrom;
mod common;
mod engine;
mod function;
mod registers;
mod request;
mod rng;
mod scsi;

pub(crate) use self::block::Block;
pub use self::function::Function;
pub(crate) use self::function::FunctionState;
use self::request::{Malformed, Request};
pub(crate) use self::rng::Rng;
pub(crate) use self::scsi::Scsi;

const QUEUE_SIZE: u16 = 256;
/// The data segments of a request, beside its header and its status.
const MAX_SEGMENTS: u32 = QUEUE_SIZE as u32 - 2;

/// What a driver learns about a device. It never changes.
pub(crate) struct Description {
    name: &'static str,
    kind: u16,
    pci_class: u32,
    features: u64,
    queues: u16,
    config: Vec<u8>,
}

/// A device's own logic, apart from the transport and the thread that runs it.
pub(crate) trait Device: Send {
    fn describe(&self) -> Description;

    /// Whether a queue carries requests, and not buffers that wait for events.
    fn serves(&self, _queue: usize) -> bool {
        true
    }

    /// Returns how many bytes of the request's output were used.
    fn serve(&mut self, queue: usize, request: Request) -> Result<usize, Malformed>;

    /// Zeroes what the device holds of the guest's data.
    fn reset(&mut self) {}
}
