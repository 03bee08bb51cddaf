//! Builds guests from the recipes of `guest-image/`, and makes the disks and the initial RAM disk that they get.

pub mod agents_disk;
pub mod cpio;
mod ext4;
mod module_source;
pub mod recipe;

pub use ext4::format_ext4;
