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

pub use device::Loss;
pub use keyboard::Hotkey;
pub use library::{Library, give_back};
pub use passthrough::{Passthrough, UsbEvent};
pub use sealing::Sealing;
