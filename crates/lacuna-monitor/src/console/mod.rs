//! The user's end of the serial console.

mod filter;
mod input;
mod output;
mod terminal;

pub use input::Input;
pub use output::Output;
pub use terminal::{SavedTerminal, undo_guest_modes};
