//! Devices for which every system has a driver. AHCI, e1000e and HD Audio each implement [`Controller`], and
//! [`ControllerPci`] puts them on the bus.

mod ahci;
mod e1000e;
mod function;
mod hda;
mod vga;

use std::os::fd::BorrowedFd;

use lacuna_sandbox::Policy;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::ahci::{Ahci, AhciDrive};
pub use self::e1000e::E1000e;
pub use self::function::{ControllerPci, Shared};
pub use self::hda::HdAudio;
pub(crate) use self::vga::Vga;
pub use self::vga::{LEGACY_WINDOW, VIDEO_RAM_SIZE};
use crate::GuestMemory;
use crate::doorbell::WakeOn;
use crate::pci::ConfigSpace;
use crate::state::DeviceModel;

/// The part of a device that its worker runs: the back end, and the transfers to and from guest memory.
pub trait Controller: Send + 'static {
    type Registers: Registers;
    const MODEL: DeviceModel;
    const THREAD_NAME: &'static str;

    fn config_space() -> ConfigSpace;

    /// The system calls that [`Controller::serve`] makes.
    fn policy() -> Policy {
        Policy::default()
    }

    fn power_on(&self) -> Self::Registers;

    /// A descriptor that is readable when the back end has something. The transport asks once.
    fn source(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Does a bounded amount of work. With `None`, it is called again at once.
    fn serve(&mut self, shared: &Shared<Self::Registers>) -> Option<WakeOn>;

    /// Zeroes what it holds of the guest's data. This runs on a vCPU's thread or the supervisor's.
    fn reset(&mut self);
}

/// The part that a vCPU reaches without waiting for the worker. It is all that a checkpoint holds, and a file can give
/// it any value.
pub trait Registers: Send + Serialize + DeserializeOwned + 'static {
    /// `offset` is a multiple of 4.
    fn read(&mut self, bar: usize, offset: u32) -> u32;

    fn write(&mut self, bar: usize, access: Write, memory: &GuestMemory) -> Option<Request>;

    /// Not zero while it interrupts. Each change to another such value sends an MSI.
    fn interrupt_causes(&self) -> u64;
}

/// A write to some bytes of a 32-bit register.
#[derive(Clone, Copy)]
pub struct Write {
    /// A multiple of 4.
    pub offset: u32,
    /// The bytes that are not written are zero.
    pub value: u32,
    mask: u32,
}

impl Write {
    /// What a plain register holds afterwards.
    pub fn over(self, old: u32) -> u32 {
        old & !self.mask | self.value
    }

    /// Changes a half of a 64-bit register.
    pub fn set_half(self, register: &mut u64) {
        let shift = 8 * (self.offset & 4);
        *register = *register & !(u64::from(self.mask) << shift) | u64::from(self.value) << shift;
    }
}

/// The half of a 64-bit register that lies at this offset.
fn half(register: u64, offset: u32) -> u32 {
    (register >> (8 * (offset & 4)) & 0xffff_ffff) as u32
}

/// What a write asks of the worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Serve,
    /// The write returns only when no earlier transfer is under way.
    Stop,
    /// The same, and [`Controller::reset`] follows.
    Reset,
}

/// PCI's power management, which Windows' drivers expect. Its states change nothing.
fn add_power_management(config: &mut ConfigSpace) {
    const VERSION_1_1: u8 = 2;
    const POWER_STATE: u8 = 3;
    let capability = config.add_capability(0x01, &[VERSION_1_1, 0, 0, 0, 0, 0]);
    config.allow(capability + 4, &[POWER_STATE]);
}
