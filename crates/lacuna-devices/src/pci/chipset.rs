//! The functions that firmware looks for before it will run. They have only a configuration space.

use super::config::{ConfigSpace, PciIdentity};
use super::{GuestPciAddress, PciFunction};
use crate::device::{BusDevice, Region, WriteEffect};
use crate::layout::{PIRQ_LINES, PM_EVENT_PORT};
use crate::state::DeviceModel;

const INTEL: u16 = 0x8086;
const RED_HAT: u16 = 0x1b36;

pub struct ChipsetFunction(ConfigSpace);

/// Each has its name and its address.
pub fn chipset() -> [(&'static str, GuestPciAddress, ChipsetFunction); 3] {
    const PAM0: usize = 0x59;
    const PIRQ_ROUTES: usize = 0x60;
    const PM_BASE: usize = 0x40;
    const PM_ENABLE: usize = 0x80;
    let mut host =
        ConfigSpace::new(PciIdentity { vendor: INTEL, device: 0x1237, class: 0x06_00_00 });
    // Tells SeaBIOS that it already runs from RAM below 1 MiB.
    host.set(PAM0, &[0x30]);

    // OVMF opens the serial port only behind an ISA bridge.
    let mut isa =
        ConfigSpace::new(PciIdentity { vendor: INTEL, device: 0x7000, class: 0x06_01_00 });
    isa.set(PIRQ_ROUTES, &PIRQ_LINES);

    // OVMF finds the ACPI timer here. With the PIIX4's own ID, SeaBIOS would try to set up SMM.
    let mut power =
        ConfigSpace::new(PciIdentity { vendor: RED_HAT, device: 0x7113, class: 0x06_80_00 });
    power.set(PM_BASE, &(PM_EVENT_PORT | 1).to_le_bytes());
    power.set(PM_ENABLE, &[1]);

    [
        ("host-bridge", GuestPciAddress::new(0, 0), ChipsetFunction(host)),
        ("isa-bridge", GuestPciAddress::new(1, 0), ChipsetFunction(isa)),
        ("power-function", GuestPciAddress::new(1, 3), ChipsetFunction(power)),
    ]
}

impl BusDevice for ChipsetFunction {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "i440fx", version: 1 }
    }

    fn read(&self, _: Region, _: u64, _: &mut [u8]) {}

    fn write(&self, _: Region, _: u64, _: &[u8]) -> Option<WriteEffect> {
        None
    }

    fn reset(&self) {}
}

impl PciFunction for ChipsetFunction {
    fn config_space(&self) -> ConfigSpace {
        self.0.clone()
    }
}
