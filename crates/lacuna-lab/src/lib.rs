//! The lab is the emulated host with a test's probes added. Tests run natively, start the release
//! binaries inside it, and search its RAM, disk and swap from outside.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

pub mod keys;
mod lab;
mod native;
mod process;
pub mod residue;

pub use lab::{Lab, Plan, SharedLab};
pub use native::{native_sh, release_folder, workspace};
pub use process::{Finished, Process};
