//! ACPI's fixed power-management registers: enough to keep time and to power off.

use std::time::Instant;

use anyhow::Result;
use lacuna_erase::to_usize;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::{AddressRange, BusDevice, Region, WriteEffect};
use crate::layout::{PM_EVENT_PORT, SLEEP_TYPE_OFF};
use crate::state::{DeviceModel, EncodedState};
use crate::{read_registers, write_registers};

const TIMER_HZ: u128 = 3_579_545;
// The bits of the control register.
const ACPI_MODE: u16 = 1 << 0;
const SLEEP_TYPE: u16 = 7 << 10;
const SLEEP_NOW: u16 = 1 << 13;

#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Registers {
    events: u16,
    enabled_events: [u8; 2],
    control: u16,
    reserved: u16,
    timer: u32,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct PowerState {
    enabled_events: [u8; 2],
    ticks: u32,
}

pub struct Power {
    state: PowerState,
    /// When the timer had the state's ticks.
    since: Instant,
}

impl Default for Power {
    fn default() -> Self {
        Self { state: PowerState::default(), since: Instant::now() }
    }
}

impl Power {
    fn now(&self) -> PowerState {
        let elapsed = self.since.elapsed().as_nanos() * TIMER_HZ / 1_000_000_000;
        // The timer has 24 bits.
        let ticks = ((elapsed + u128::from(self.state.ticks)) & 0xff_ffff) as u32;
        PowerState { ticks, ..self.state }
    }
}

impl BusDevice for Mutex<Power> {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "acpi-pm", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        vec![AddressRange::ports(PM_EVENT_PORT, 12)]
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        let PowerState { enabled_events, ticks } = self.lock().now();
        let registers =
            Registers { enabled_events, control: ACPI_MODE, timer: ticks, ..Registers::default() };
        read_registers(registers.as_bytes(), to_usize(offset), data);
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let state = &mut self.lock().state;
        let mut registers =
            Registers { enabled_events: state.enabled_events, ..Registers::default() };
        write_registers(registers.as_mut_bytes(), to_usize(offset), data);
        state.enabled_events = registers.enabled_events;
        let off = SLEEP_NOW | u16::from(SLEEP_TYPE_OFF) << 10;
        (registers.control & (SLEEP_NOW | SLEEP_TYPE) == off).then_some(WriteEffect::PowerOff)
    }

    fn reset(&self) {
        *self.lock() = Power::default();
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.lock().now())
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        *self.lock() = Power { state: state.decode()?, since: Instant::now() };
        Ok(())
    }
}
