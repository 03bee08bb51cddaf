//! Opens an image's files for the monitor, which alone reads them.

pub mod access_time;
mod chain;
mod direct;
mod opening;
mod stamp;

pub use chain::Chain;
pub use opening::{open_file, open_quietly, reopen_direct};
pub use stamp::Stamp;
