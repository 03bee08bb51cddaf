//! How Lacuna speaks to the user: on standard error, on the terminal, or in a window.

pub mod job_control;
pub mod message;
pub mod prompt;
pub mod queue;
pub mod terminal;
