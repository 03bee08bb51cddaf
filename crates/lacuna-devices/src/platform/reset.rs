//! The ports through which a guest resets the machine.

use crate::device::{AddressRange, BusDevice, Region, WriteEffect};
use crate::layout::{KEYBOARD_COMMAND_PORT, KEYBOARD_RESET_COMMAND, RESET_PORT};
use crate::state::DeviceModel;

const RESET_REGISTER: Region = Region::Fixed(0);
const RESETS_CPU: u8 = 0x04;

pub struct ResetControl {
    /// Guests reset through the i8042 even where there is none, so this device then has its command port.
    pub has_keyboard: bool,
}

impl BusDevice for ResetControl {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "reset-control", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        let i8042 = (!self.has_keyboard).then_some(KEYBOARD_COMMAND_PORT);
        [RESET_PORT].into_iter().chain(i8042).map(|port| AddressRange::ports(port, 1)).collect()
    }

    fn read(&self, region: Region, _: u64, data: &mut [u8]) {
        if let (RESET_REGISTER, [byte]) = (region, data) {
            *byte = 0;
        }
    }

    fn write(&self, region: Region, _: u64, data: &[u8]) -> Option<WriteEffect> {
        let resets = match (region, data) {
            (RESET_REGISTER, [value]) => value & RESETS_CPU != 0,
            _ => data == [KEYBOARD_RESET_COMMAND],
        };
        resets.then_some(WriteEffect::Reset)
    }

    fn reset(&self) {}
}
