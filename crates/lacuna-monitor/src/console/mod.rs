//! The user's end of the serial console.

mod filter;
mod hold;
mod input;
mod output;
mod terminal;
pub(crate) mod trouble;

pub use filter::Filter;
pub use hold::Hold;
pub use input::Input;
pub(crate) use input::cannot_read;
pub use output::{Broken, Output};
pub use terminal::{SavedTerminal, undo_guest_modes};
