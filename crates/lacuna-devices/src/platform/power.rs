//! ACPI's fixed power-management registers: enough to keep time and to power off.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::layout::{PM_CONTROL_PORT, PM_EVENT_PORT, SLEEP_TYPE_OFF};
use crate::read_registers;

const TIMER_HZ: u128 = 3_579_545;
const ACPI_MODE: u8 = 0x01;
const SLEEP_NOW: u8 = 0x20;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct PowerState {
    enabled_events: [u8; 2],
    ticks: u32,
}

pub struct Power {
    state: PowerState,
    since: Instant,
}

impl Power {
    pub fn new(state: PowerState) -> Self {
        Self { state, since: Instant::now() }
    }

    /// The timer has 24 bits.
    fn ticks(&self) -> u32 {
        let elapsed = self.since.elapsed().as_nanos() * TIMER_HZ / 1_000_000_000;
        ((elapsed + u128::from(self.state.ticks)) & 0xff_ffff) as u32
    }

    pub fn read(&self, port: u16, data: &mut [u8]) {
        let mut registers = [0; 12];
        registers[2..4].copy_from_slice(&self.state.enabled_events);
        registers[4] = ACPI_MODE;
        registers[8..].copy_from_slice(&self.ticks().to_le_bytes());
        read_registers(&registers, usize::from(port - PM_EVENT_PORT), data);
    }

    /// Returns whether the guest asked to power off.
    pub fn write(&mut self, port: u16, data: &[u8]) -> bool {
        let mut off = false;
        for (port, &byte) in (port..).zip(data) {
            if let offset @ (2 | 3) = usize::from(port - PM_EVENT_PORT) {
                self.state.enabled_events[offset - 2] = byte;
            }
            off |= port == PM_CONTROL_PORT + 1 && byte & 0x3c == SLEEP_NOW | SLEEP_TYPE_OFF << 2;
        }
        off
    }

    pub fn save(&self) -> PowerState {
        PowerState { ticks: self.ticks(), ..self.state }
    }
}
