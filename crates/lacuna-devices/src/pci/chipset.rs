//! The functions that firmware looks for before it will run. They only hold registers.

use super::{ConfigSpace, Identity};
use crate::layout::PM_EVENT_PORT;

const INTEL: u16 = 0x8086;

/// The host bridge, the ISA bridge and the power-management function, each with its device and
/// function number.
pub fn functions() -> [(u8, ConfigSpace); 3] {
    let mut host = ConfigSpace::new(&Identity { vendor: INTEL, device: 0x1237, class: 0x06_00_00 });
    // Tells SeaBIOS that it already runs from RAM below 1 MiB.
    host.set(0x59, &[0x30]);

    // OVMF opens the serial port only behind an ISA bridge.
    let mut isa = ConfigSpace::new(&Identity { vendor: INTEL, device: 0x7000, class: 0x06_01_00 });
    const MULTI_FUNCTION: u8 = 0x80;
    isa.set(0x0e, &[MULTI_FUNCTION]);

    // OVMF finds the ACPI timer here. With the PIIX4's own ID, SeaBIOS would try to set up SMM.
    let mut power =
        ConfigSpace::new(&Identity { vendor: 0x1b36, device: 0x7113, class: 0x06_80_00 });
    power.set(0x40, &(PM_EVENT_PORT | 1).to_le_bytes());
    power.set(0x80, &[1]);

    [(0, host), (1 << 3, isa), (1 << 3 | 3, power)]
}
