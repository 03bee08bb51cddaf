//! The processes that the warden starts.

pub mod child_process;
pub mod message_box;
