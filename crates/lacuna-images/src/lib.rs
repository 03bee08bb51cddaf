//! Builds guests from the recipes of `guest-image/`, and makes the disks and the initial RAM disk that they get.

pub mod agents_disk;
pub mod cpio;
mod ext4;
pub mod folders;
mod module_source;
pub mod progress;
pub mod recipe;
pub mod settings;

pub use ext4::format_ext4;
