//! Which I/O port reaches which device.

use super::Board;
use crate::layout::{
    ARRIVED_PORT, FW_CFG_PORT, GPE_ENABLE_PORT, KEYBOARD_COMMAND_PORT, KEYBOARD_DATA_PORT,
    PCI_CONFIG_PORT, PM_EVENT_PORT, PM_TIMER_PORT, RESET_PORT, RTC_PORT, SERIAL_PORT,
};
use crate::platform::keyboard::Keyboard;

const RTC_DATA_PORT: u16 = RTC_PORT + 1;
const SERIAL_LAST_PORT: u16 = SERIAL_PORT + 7;
const FW_CFG_DATA_PORT: u16 = FW_CFG_PORT + 1;
const FW_CFG_DMA_HIGH_PORT: u16 = FW_CFG_PORT + 4;
const FW_CFG_DMA_LOW_PORT: u16 = FW_CFG_PORT + 8;
const PCI_DATA_PORT: u16 = PCI_CONFIG_PORT + 4;
const PCI_LAST_PORT: u16 = PCI_DATA_PORT + 3;
const PM_LAST_PORT: u16 = PM_TIMER_PORT + 3;

/// What a port write asks of the world outside the board. It has no `Debug`: a byte is session data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteEffect {
    Transmit(u8),
    Reset,
    PowerOff,
}

impl Board {
    /// One access of 1, 2 or 4 bytes. Unassigned ports read as all ones.
    pub fn read_port(&self, port: u16, data: &mut [u8]) {
        data.fill(0xff);
        match (port, data) {
            (KEYBOARD_DATA_PORT, [byte]) => {
                *byte = self.with_keyboard(Keyboard::read_data).unwrap_or(*byte)
            }
            (KEYBOARD_COMMAND_PORT, [byte]) => {
                *byte = self.with_keyboard(|keyboard| keyboard.read_status()).unwrap_or(*byte)
            }
            (RTC_DATA_PORT, [byte]) => *byte = self.rtc.lock().read(),
            (SERIAL_PORT..=SERIAL_LAST_PORT, [byte]) => {
                *byte = self.serial().read(port - SERIAL_PORT)
            }
            (FW_CFG_DATA_PORT, data) => self.firmware_config.lock().read(data),
            (RESET_PORT, [byte]) => *byte = 0,
            (PCI_CONFIG_PORT, data @ [_, _, _, _]) => {
                data.copy_from_slice(&self.pci.address().to_le_bytes());
            }
            (PCI_DATA_PORT..=PCI_LAST_PORT, data) => {
                self.pci.read_config(port - PCI_DATA_PORT, data)
            }
            (PM_EVENT_PORT..=PM_LAST_PORT, data) => self.power.lock().read(port, data),
            (ARRIVED_PORT..=GPE_ENABLE_PORT, data) => self.hotplug.read(port, data),
            (_, data) => _ = self.pci.offer(|card| card.read_port(port, data)),
        }
    }

    #[must_use]
    pub fn write_port(&self, port: u16, data: &[u8]) -> Option<WriteEffect> {
        match (port, data) {
            (KEYBOARD_COMMAND_PORT, [0xfe]) => return Some(WriteEffect::Reset),
            (RESET_PORT, [value]) if value & 0x04 != 0 => return Some(WriteEffect::Reset),
            (KEYBOARD_COMMAND_PORT, &[command]) => {
                self.with_keyboard(|keyboard| keyboard.write_command(command))?
            }
            (KEYBOARD_DATA_PORT, &[byte]) => {
                self.with_keyboard(|keyboard| keyboard.write_data(byte))?
            }
            (RTC_PORT, &[index]) => self.rtc.lock().select(index),
            (RTC_DATA_PORT, &[value]) => self.rtc.lock().write(value),
            (SERIAL_PORT..=SERIAL_LAST_PORT, &[value]) => {
                return self.serial().write(port - SERIAL_PORT, value).map(WriteEffect::Transmit);
            }
            (FW_CFG_PORT, &[low, high]) => {
                self.firmware_config.lock().select(u16::from_le_bytes([low, high]));
            }
            (FW_CFG_DMA_HIGH_PORT, &[a, b, c, d]) => {
                self.firmware_config.lock().set_dma_high([a, b, c, d])
            }
            (FW_CFG_DMA_LOW_PORT, &[a, b, c, d]) => {
                self.firmware_config.lock().start_dma([a, b, c, d])
            }
            (PCI_CONFIG_PORT, &[a, b, c, d]) => {
                self.pci.set_address(u32::from_le_bytes([a, b, c, d]))
            }
            (PCI_DATA_PORT..=PCI_LAST_PORT, _) => self.pci.write_config(port - PCI_DATA_PORT, data),
            (PM_EVENT_PORT..=PM_LAST_PORT, _) => {
                return self.power.lock().write(port, data).then_some(WriteEffect::PowerOff);
            }
            (ARRIVED_PORT..=GPE_ENABLE_PORT, _) => self.hotplug.write(port, data),
            _ => _ = self.pci.offer(|card| card.write_port(port, data)),
        }
        None
    }
}
