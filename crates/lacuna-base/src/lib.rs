//! Plumbing that the warden, the monitor, the desktop process and the guest's agent share. It starts no thread and
//! maps no memory of its own, so what passes through it stays in the caller's private memory.

pub mod extents;
pub mod frame;
mod link;
mod notifier;
pub mod passing;
mod payload;
pub mod registers;
pub mod text;
pub mod trace;
pub mod wait;

pub use link::{Descriptor, Link};
pub use notifier::Notifier;
pub use payload::MemfdPayload;
