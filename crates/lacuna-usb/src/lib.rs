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

pub use device::UsbLoss;
pub use keyboard::Hotkey;
pub use library::{Libusb, give_back};
pub use passthrough::{UsbEvent, UsbPassthrough};
pub use sealing::UsbReportKey;
