//! Opens an image's files for the monitor, which alone reads them.

pub mod access_time;
mod chain;
mod direct;
mod stamp;

pub use chain::{Chain, open_file, open_quietly, reopen_direct};
pub use stamp::Stamp;
