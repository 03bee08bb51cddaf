//! The lab is the emulated host with a test's probes added. Tests run natively, start the release
//! binaries inside it, and search its RAM, disk and swap from outside.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

pub mod card;
pub mod desktop_guest;
pub mod experiment;
mod host;
pub mod input;
pub mod intel;
pub mod kernel;
pub mod keys;
mod lab;
pub mod machine_control;
pub mod planted;
pub mod private_numbers;
pub mod probe_guest;
pub mod registers;
pub mod residue;
pub mod saved;
pub mod seat;
pub mod sound;
pub mod stress;
pub mod system_registers;
pub mod traffic;
pub mod usb;
pub mod verify;
pub mod vfio;
pub mod world;

pub use host::Host;
pub use lab::{Lab, Plan, SharedLab};
use lacuna_testkit::must;
pub use lacuna_testkit::{
    Finished, Process, apart, desk, desktop, eventually, lacuna_apart, native_sh, native_spawn,
    pipewire, pulse, release_folder, wayland, workspace, x11,
};
