//! An assigned device in its slot. VFIO guards the configuration space, and this adds what is the
//! guest's own: addresses and interrupts.

use std::sync::Arc;

use anyhow::Result;
use lacuna_devices::Card;
use lacuna_devices::layout::pci_line;
use parking_lot::Mutex;

use super::bars::{self, Bars};
use super::device::Device;
use super::interrupts::Interrupts;
use crate::vm::Vm;

const COMMAND: usize = 0x04;
const HEADER_TYPE: usize = 0x0e;
const OPTION_ROM: std::ops::Range<usize> = 0x30..0x34;
const INTERRUPT_PIN: usize = 0x3d;
const POWER_ID: u8 = 0x01;
const PRODUCT_DATA_ID: u8 = 0x03;

const ANSWERS_PORTS: u8 = 1;
const ANSWERS_MEMORY: u8 = 2;

pub struct AssignedFunction {
    /// Dropped before the device, since a mapping would keep that open.
    state: Mutex<State>,
    device: Device,
    /// The offset of the power state.
    power: Option<usize>,
    /// The offset of the capability through which a guest could write to the card's EEPROM.
    product_data: Option<usize>,
}

struct State {
    bars: Bars,
    interrupts: Interrupts,
    /// The command's low byte, or 0 while the device sleeps.
    answers: u8,
    /// The guest has not touched it since the last reset, so another would only cost time.
    is_fresh: bool,
}

impl AssignedFunction {
    pub fn new(device: Device, slot: u8, vm: &Arc<Vm>) -> Result<Self> {
        device.set_config(COMMAND, &[0; 2]);
        let interrupts = Interrupts::new(&device, pci_line(slot), vm)?;
        let bars = Bars::new(&device, interrupts.table(&device), vm);
        let state = Mutex::new(State { bars, interrupts, answers: 0, is_fresh: true });
        let power = device.capability(POWER_ID).map(|at| at + 4);
        Ok(Self { state, power, product_data: device.capability(PRODUCT_DATA_ID), device })
    }

    fn emulated(&self, state: &State, offset: usize) -> Option<u8> {
        match offset {
            // It is alone in its slot, and each slot has only INTA.
            HEADER_TYPE => Some(0),
            INTERRUPT_PIN => Some(self.device.config::<1>(offset)[0].min(1)),
            _ if self
                .product_data
                .is_some_and(|at| offset == at || (at + 2..at + 8).contains(&offset)) =>
            {
                Some(0)
            }
            _ if OPTION_ROM.contains(&offset) => Some(0),
            _ if bars::REGISTERS.contains(&offset) => Some(state.bars.read(offset)),
            _ => state.interrupts.read_config(offset),
        }
    }

    fn find(state: &State, address: u64, space: u8) -> Option<(u32, u64)> {
        state.bars.find(address, space == ANSWERS_PORTS).filter(|_| state.answers & space != 0)
    }

    fn read(&self, address: u64, space: u8, data: &mut [u8]) -> bool {
        let mut state = self.state.lock();
        let Some((region, offset)) = Self::find(&state, address, space) else { return false };
        data.fill(0xff);
        match state.interrupts.table_at(region, offset) {
            Some(table) => data.iter_mut().zip(table).for_each(|(byte, ours)| *byte = *ours),
            None => self.device.region_read(region, data, offset),
        }
        true
    }

    fn write(&self, address: u64, space: u8, data: &[u8]) -> bool {
        let mut state = self.state.lock();
        let Some((region, offset)) = Self::find(&state, address, space) else { return false };
        if let Some(table) = state.interrupts.table_at(region, offset) {
            table.iter_mut().zip(data).for_each(|(ours, byte)| *ours = *byte);
            state.interrupts.apply(&self.device);
        } else {
            self.device.region_write(region, data, offset);
        }
        true
    }
}

impl Card for AssignedFunction {
    fn read_config(&self, offset: usize, data: &mut [u8]) {
        let (state, real) = (self.state.lock(), self.device.config::<4>(offset & !3));
        for ((at, byte), real) in (offset..).zip(data).zip(&real[offset % 4..]) {
            *byte = self.emulated(&state, at).unwrap_or(*real);
        }
    }

    fn write_config(&self, offset: usize, data: &[u8]) {
        let data = &data[..data.len().min(4 - offset % 4)];
        let (mut state, span) = (self.state.lock(), offset..offset + data.len());
        state.is_fresh = false;
        if span.clone().all(|at| at == INTERRUPT_PIN || self.emulated(&state, at).is_none()) {
            // Another vCPU's access would fault once the device no longer answers.
            let stops_answering =
                offset == COMMAND && data.first().is_some_and(|it| it & ANSWERS_MEMORY == 0);
            if stops_answering || self.power.is_some_and(|power| span.contains(&power)) {
                state.bars.place(false);
            }
            self.device.set_config(offset, data);
        }
        for (at, &byte) in span.zip(data) {
            state.bars.write(at, byte);
            state.interrupts.write_config(at, byte);
        }
        state.interrupts.apply(&self.device);
        let is_awake = self.power.is_none_or(|power| self.device.config::<1>(power)[0] & 3 == 0);
        let answers = if is_awake { self.device.config::<1>(COMMAND)[0] } else { 0 };
        state.answers = answers;
        state.bars.place(answers & ANSWERS_MEMORY != 0);
    }

    fn read_memory(&self, address: u64, data: &mut [u8]) -> bool {
        self.read(address, ANSWERS_MEMORY, data)
    }

    fn write_memory(&self, address: u64, data: &[u8]) -> bool {
        self.write(address, ANSWERS_MEMORY, data)
    }

    fn read_port(&self, port: u16, data: &mut [u8]) -> bool {
        self.read(port.into(), ANSWERS_PORTS, data)
    }

    fn write_port(&self, port: u16, data: &[u8]) -> bool {
        self.write(port.into(), ANSWERS_PORTS, data)
    }

    fn reset(&self) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_fresh, true) {
            state.bars.reset();
            state.answers = 0;
            state.interrupts.reset(&self.device);
            // This ends its DMA, even if it has no reset.
            self.device.set_config(COMMAND, &[0; 2]);
            self.device.reset();
        }
    }
}

impl Drop for AssignedFunction {
    fn drop(&mut self) {
        self.state.get_mut().interrupts.disable(&self.device);
    }
}
