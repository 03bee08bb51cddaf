//! The host's files, as far as a session meets them: a read-only file server, the review and saving of changes, and
//! the PDF of a print job.

pub mod browsing;
mod fuse;
mod listing;
mod nodes;
pub mod printing;
mod reader;
pub mod review;
mod server;
mod stat;
mod tree;
mod xattr;

pub use server::FileServer;
pub use tree::{SharedTree, is_hidden};

/// The limit for a request, far above any that a read-only server answers. Longer ones are cut short.
pub const MAX_REQUEST: usize = 8 << 10;

/// The back end of a virtio-fs device.
pub trait FileSystem: Send {
    /// Takes one FUSE request. Some have no answer.
    fn answer(&mut self, request: &[u8]) -> &[u8];
}
