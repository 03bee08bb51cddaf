//! Opens an image's files for the monitor, which alone reads them.

pub mod access_time;
mod chain;
mod direct;
mod lock;
mod opening;
mod recognition;
mod stamp;

pub use chain::ImageChain;
pub use opening::{open_file, open_quietly, reopen_direct};
pub use recognition::{is_disk_image, is_named_as_disk_image};
pub use stamp::FileStamp;
