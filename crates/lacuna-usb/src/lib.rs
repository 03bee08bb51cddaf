//! The host's side of USB passthrough. Devices are hostile, as guests are.

mod channel;
pub mod descriptors;
mod device;
pub mod hid;
mod keyboard;
mod library;
mod passthrough;
mod pipes;
mod sealing;

pub use keyboard::Hotkey;
pub use library::{Libusb, give_back};
pub use passthrough::{UsbEvent, UsbPassthrough};
pub use sealing::UsbReportKey;

/// Why a session no longer has a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UsbLoss {
    Unplugged,
    FailedReset,
    /// A driver of the host's has it again.
    Reclaimed,
    /// A capture has begun on its bus.
    Captured,
    NoMemory,
}
