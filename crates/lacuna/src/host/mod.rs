//! What this host has, and what it lets an ordinary user do.

pub mod capacity;
mod cgroup;
pub mod display;
pub mod firmware;
pub mod keyboard;
pub mod kvm;
pub mod modules;
pub mod protection;
pub mod sound;

/// A file of `/proc` or `/sys`. One that cannot be read is empty.
pub fn read(path: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}
