//! What a session gets on this host.

pub mod checkpoint_facts;
pub mod levels;
pub mod peripherals;
