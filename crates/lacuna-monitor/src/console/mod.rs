//! The user's end of the serial console.

pub(crate) mod boot_failure;
mod filter;
mod hold;
mod input;
mod output;
mod terminal;

pub use filter::EscapeFilter;
pub use hold::ConsoleHold;
pub use input::ConsoleInput;
pub(crate) use input::cannot_read;
pub use output::{ConsoleOutput, OutputFailure};
pub use terminal::{SavedTerminal, undo_guest_modes};
