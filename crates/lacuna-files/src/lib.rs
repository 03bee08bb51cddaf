//! The host's files, as far as a session meets them.

mod fuse;
mod listing;

mod nodes;
mod reader;
pub mod review;
mod server;
mod tree;

pub use server::FileServer;
pub use tree::SharedTree;

/// Far above any request that a read-only server answers. Longer ones are cut short.
pub const MAX_REQUEST: usize = 8 << 10;

/// The back end of a virtio-fs device.
pub trait FileSystem: Send {
    /// Takes one FUSE request. Some have no answer.
    fn answer(&mut self, request: &[u8]) -> &[u8];
}
