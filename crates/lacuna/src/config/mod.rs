//! What a session is to be.

pub mod network;
pub mod size;
