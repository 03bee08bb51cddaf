//! How Lacuna speaks to the user: on standard error, on the terminal, or in a window.

pub mod message;
pub mod prompt;
pub mod queue;
pub mod terminal;
