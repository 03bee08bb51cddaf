//! How Lacuna speaks to the user.

pub mod message;
pub mod prompt;
pub mod queue;
pub mod terminal;
