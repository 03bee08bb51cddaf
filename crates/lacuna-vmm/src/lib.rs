//! The virtual machine. It starts no thread: the monitor runs each [`Vcpu`] and each device's worker.

mod acpi;
mod boot;
mod capabilities;
pub mod checkpoint;
mod generation;
mod machine;
mod ram;
mod routes;
mod vcpu;
mod vfio;
mod vm;

pub use boot::{Boot, BootDevice, load_kernel};
pub use capabilities::check_capabilities;
pub use machine::{Config, Machine, MachineState};
pub use vcpu::{Choice, Outside, Stop, Vcpu};
pub use vfio::Assignments;
