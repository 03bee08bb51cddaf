//! The user's end of the serial console.

mod filter;
mod hold;
mod input;
mod output;
mod terminal;
pub(crate) mod trouble;

pub use filter::EscapeFilter;
pub use hold::ConsoleHold;
pub use input::ConsoleInput;
pub(crate) use input::cannot_read;
pub use output::{ConsoleOutput, OutputFailure};
pub use terminal::{SavedTerminal, undo_guest_modes};
