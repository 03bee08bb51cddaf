//! The lab is the emulated host with a test's probes added. Tests run natively, start the release
//! binaries inside it, and search its RAM, disk and swap from outside.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

pub mod card;
mod child;
pub mod desk;
pub mod experiment;
pub mod kernel;
pub mod keys;
mod lab;
pub mod machine_control;
mod native;
pub mod planted;
pub mod private_numbers;
pub mod probe_guest;
mod process;
pub mod pulse;
pub mod registers;
pub mod residue;
pub mod saved;
pub mod sound;
pub mod stress;
pub mod traffic;
pub mod usb;
pub mod verify;
pub mod vfio;
pub mod wayland;
pub mod world;
pub mod x11;

pub use child::native_spawn;
pub use lab::{Lab, Plan, SharedLab};
pub use lacuna_verify::Finished;
pub use native::{apart, eventually, lacuna_apart, native_sh, release_folder, workspace};
pub use process::Process;

#[track_caller]
fn must<T>(result: anyhow::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
