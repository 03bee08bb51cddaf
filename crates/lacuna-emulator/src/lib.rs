//! A small host with working KVM, emulated by QEMU. It serves `--emulate` and the lab, and gives no
//! privacy: its whole RAM is ordinary memory of the real host.

pub mod agent;
pub mod frame;
mod full_disk;
mod host;
mod qemu;

pub use frame::{JobCommand, JobEvent};
pub use host::{EmulatedHost, EmulatedJob, JobInput, LANES};
pub use qemu::{EmulatedDrive, EmulatorConfig, QEMU, check_qemu};

/// Inside the emulated host: where its first drive is mounted.
pub const SCRATCH: &str = "/emulated/scratch";
/// Inside the emulated host: where [`EmulatorConfig::state`] is mounted.
pub const STATE: &str = "/emulated/state";
