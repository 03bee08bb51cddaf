//! What a PCI function has beyond a [`BusDevice`]: an address, a configuration space and interrupts.

mod chipset;
mod config;
mod irq;
mod msix;
mod slot;

use std::fmt;

pub(crate) use self::chipset::chipset;
pub use self::config::{Bar, ConfigSpace, PciIdentity};
pub use self::irq::Irq;
pub(crate) use self::irq::SharedLines;
pub use self::msix::MsixTable;
pub(crate) use self::slot::PluggedFunction;
use crate::device::BusDevice;

/// A device on the PCI bus. The bus keeps its configuration space and its MSI-X table, and decodes its BARs.
pub trait PciFunction: BusDevice {
    /// Its IDs, BARs and capabilities, as at power-on. The bus asks once.
    fn config_space(&self) -> ConfigSpace;

    /// A function that returns an [`Irq`] gets the pin INTA, beside any MSI or MSI-X in its configuration space.
    fn irq(&self) -> Option<&Irq> {
        None
    }

    /// May replace the bytes that the bus has put into `data`.
    fn read_config(&self, _config: &ConfigSpace, _offset: usize, _data: &mut [u8]) {}

    /// Sees a write, after the bus has applied it and after [`PciFunction::config_changed`].
    fn write_config(&self, _config: &ConfigSpace, _offset: usize, _data: &[u8]) {}

    /// Follows each write to the configuration space, each reset and each restore.
    fn config_changed(&self, _config: &ConfigSpace) {}
}

/// A slot and a function on the one bus.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GuestPciAddress(pub(crate) u8);

impl GuestPciAddress {
    /// There are 32 slots of 8 functions. A guest looks for the others only in a slot that has function 0.
    pub const fn new(slot: u8, function: u8) -> Self {
        assert!(slot < 32 && function < 8);
        Self(slot << 3 | function)
    }

    pub const fn slot(self) -> u8 {
        self.0 >> 3
    }

    pub const fn function(self) -> u8 {
        self.0 & 7
    }
}

impl fmt::Display for GuestPciAddress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "00:{:02x}.{}", self.slot(), self.function())
    }
}
