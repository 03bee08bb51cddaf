//! ACPI's general-purpose events, and the registers that the tables' methods use for PCI hot-plug.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::device::{AddressRange, BusDevice, Region, WriteEffect};
use crate::layout::{
    ARRIVED_PORT, EJECTED_PORT, GENERATION_GPE, GPE_ENABLE_PORT, GPE_STATUS_PORT, HOTPLUG_GPE,
    LEAVING_PORT, SCI_LINE,
};
use crate::read_registers;
use crate::state::{DeviceModel, EncodedState};
use crate::wiring::Interrupts;

/// Each word has a bit for each slot.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct HotplugState {
    events: u8,
    enabled_events: u8,
    arrived: u32,
    leaving: u32,
    ejected: u32,
}

pub struct Hotplug {
    state: Mutex<HotplugState>,
    changed: Condvar,
    interrupts: Arc<dyn Interrupts>,
}

impl Hotplug {
    pub(crate) fn new(interrupts: Arc<dyn Interrupts>) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), interrupts }
    }

    fn change(&self, change: impl FnOnce(&mut HotplugState)) {
        let mut state = self.state.lock();
        change(&mut state);
        let is_asserted = state.events & state.enabled_events != 0;
        self.interrupts.set_line(SCI_LINE, is_asserted);
        self.changed.notify_all();
    }

    pub fn announce_arrival(&self, slot: u8) {
        self.change(|state| {
            state.events |= 1 << HOTPLUG_GPE;
            state.arrived |= 1 << slot;
        });
    }

    /// Asks the guest to let go of these slots, and waits for that until the deadline. A guest that
    /// answers late finds them empty, which it survives as it would an undocking.
    pub fn ask_for(&self, slots: &[u8], deadline: std::time::Instant) {
        let bits = slots.iter().fold(0, |bits, slot| bits | 1 << slot);
        self.change(|state| {
            state.events |= 1 << HOTPLUG_GPE;
            (state.leaving, state.ejected) = (state.leaving | bits, state.ejected & !bits);
        });
        let is_held = |state: &mut HotplugState| state.ejected & bits != bits;
        self.changed.wait_while_until(&mut self.state.lock(), is_held, deadline);
    }
}

fn port_at(offset: u64) -> u16 {
    ARRIVED_PORT + u16::try_from(offset).unwrap_or(0)
}

impl BusDevice for Hotplug {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "acpi-gpe", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        vec![AddressRange::ports(ARRIVED_PORT, GPE_ENABLE_PORT + 1 - ARRIVED_PORT)]
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        self.change(|state| {
            let value = match port_at(offset) {
                GPE_STATUS_PORT => state.events.into(),
                GPE_ENABLE_PORT => state.enabled_events.into(),
                ARRIVED_PORT => std::mem::take(&mut state.arrived),
                LEAVING_PORT => std::mem::take(&mut state.leaving),
                _ => 0,
            };
            read_registers(&value.to_le_bytes(), 0, data);
        });
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        self.change(|state| match (port_at(offset), data) {
            (GPE_STATUS_PORT, [bits]) => state.events &= !bits,
            (GPE_ENABLE_PORT, &[bits]) => state.enabled_events = bits,
            (EJECTED_PORT, &[a, b, c, d]) => state.ejected |= u32::from_le_bytes([a, b, c, d]),
            _ => {}
        });
        None
    }

    /// A machine that restarts has let go of everything.
    fn reset(&self) {
        self.change(|state| *state = HotplugState { ejected: u32::MAX, ..HotplugState::default() });
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&*self.state.lock())
    }

    fn restore(&self, saved: &EncodedState) -> Result<()> {
        saved.decode().map(|saved| self.change(|state| *state = saved))
    }

    /// The guest then finds a new VM generation ID.
    fn after_restore(&self) {
        self.change(|state| state.events |= 1 << GENERATION_GPE);
    }
}
