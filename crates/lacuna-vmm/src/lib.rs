//! The virtual machine. It starts no thread: the monitor runs each [`Vcpu`] and each device's worker.

mod acpi;
mod boot;
mod capabilities;
pub mod checkpoint;
mod generation;
mod machine;
mod ram;
mod routes;
mod smbios;
mod vcpu;
mod vfio;
mod video_ram;
mod vm;

pub use boot::{BootDevice, load_kernel};
pub use capabilities::check_capabilities;
pub use machine::{MachineState, VirtualMachine, VmConfig};
pub use vcpu::{CpuChoice, Vcpu, VcpuHost, VcpuStop};
pub use vfio::VfioDevices;
