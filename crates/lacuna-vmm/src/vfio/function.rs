//! An assigned device in its slot. VFIO guards the configuration space, the bus keeps the guest's
//! BARs, and this adds the guest's interrupts.

use std::sync::Arc;

use anyhow::{Result, bail};
use lacuna_devices::layout::pci_line;
use lacuna_devices::pci::{ConfigSpace, PciFunction, PciIdentity};
use lacuna_devices::state::{DeviceModel, EncodedState};
use lacuna_devices::{AddressSpace, BusDevice, Region, WriteEffect};
use parking_lot::Mutex;

use super::bars::{self, Bars};
use super::device::OpenedDevice;
use super::interrupts::VfioInterrupts;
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
    device: OpenedDevice,
    /// The offset of the power state.
    power: Option<usize>,
    /// The offset of the capability through which a guest could write to the card's EEPROM.
    product_data: Option<usize>,
}

struct State {
    bars: Bars,
    interrupts: VfioInterrupts,
    /// The command's low byte, or 0 while the device sleeps.
    answers: u8,
    /// The guest has not touched it since the last reset, so another would only cost time.
    is_fresh: bool,
}

impl AssignedFunction {
    pub fn new(device: OpenedDevice, slot: u8, vm: &Arc<Vm>) -> Result<Self> {
        device.set_config(COMMAND, &[0; 2]);
        let interrupts = VfioInterrupts::new(&device, pci_line(slot), vm)?;
        let bars = Bars::new(&device, interrupts.table(&device), vm);
        let state = Mutex::new(State { bars, interrupts, answers: 0, is_fresh: true });
        let power = device.capability(POWER_ID).map(|at| at + 4);
        Ok(Self { state, power, product_data: device.capability(PRODUCT_DATA_ID), device })
    }

    /// One byte of the configuration space, if the guest does not see the device's own.
    fn emulated(&self, state: &State, config: &ConfigSpace, offset: usize) -> Option<u8> {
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
            _ if bars::REGISTERS.contains(&offset) => Some(config.get::<1>(offset)[0]),
            _ => state.interrupts.read_config(offset),
        }
    }
}

impl State {
    /// VFIO's number for a BAR, while the real device answers there.
    fn answering_region(&self, region: Region) -> Option<u32> {
        let Region::Bar(index) = region else { return None };
        let is_ports = self.bars.space_of(index)? == AddressSpace::Ports;
        let needed = if is_ports { ANSWERS_PORTS } else { ANSWERS_MEMORY };
        u32::try_from(index).ok().filter(|_| self.answers & needed != 0)
    }
}

impl BusDevice for AssignedFunction {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "vfio-pci", version: 1 }
    }

    fn read(&self, region: Region, offset: u64, data: &mut [u8]) {
        let mut state = self.state.lock();
        let Some(region) = state.answering_region(region) else { return };
        match state.interrupts.table_at(region, offset) {
            Some(table) => data.iter_mut().zip(table).for_each(|(byte, ours)| *byte = *ours),
            None => self.device.region_read(region, data, offset),
        }
    }

    fn write(&self, region: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let mut state = self.state.lock();
        let region = state.answering_region(region)?;
        if let Some(table) = state.interrupts.table_at(region, offset) {
            table.iter_mut().zip(data).for_each(|(ours, byte)| *ours = *byte);
            state.interrupts.apply(&self.device);
        } else {
            self.device.region_write(region, data, offset);
        }
        None
    }

    fn reset(&self) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_fresh, true) {
            state.answers = 0;
            state.bars.place(false);
            state.interrupts.reset(&self.device);
            // This ends its DMA, even if it has no reset.
            self.device.set_config(COMMAND, &[0; 2]);
            self.device.reset();
        }
    }

    fn save(&self) -> Result<EncodedState> {
        bail!("a device of the host's cannot be saved")
    }
}

impl PciFunction for AssignedFunction {
    /// The guest sees only the BARs of this, and the real device's other registers.
    fn config_space(&self) -> ConfigSpace {
        let mut config = ConfigSpace::new(PciIdentity::default());
        self.state.lock().bars.describe(&mut config);
        config
    }

    fn config_changed(&self, config: &ConfigSpace) {
        let State { bars, answers, .. } = &mut *self.state.lock();
        bars.follow(config);
        bars.place(*answers & ANSWERS_MEMORY != 0);
    }

    fn read_config(&self, config: &ConfigSpace, offset: usize, data: &mut [u8]) {
        let state = self.state.lock();
        let real = self.device.config::<4>(offset & !3);
        data.fill(0xff);
        for ((at, byte), real) in (offset..).zip(data).zip(&real[offset % 4..]) {
            *byte = self.emulated(&state, config, at).unwrap_or(*real);
        }
    }

    fn write_config(&self, config: &ConfigSpace, offset: usize, data: &[u8]) {
        let data = &data[..data.len().min(4 - offset % 4)];
        let span = offset..offset + data.len();
        let mut state = self.state.lock();
        state.is_fresh = false;
        if span.clone().all(|at| at == INTERRUPT_PIN || self.emulated(&state, config, at).is_none())
        {
            // Another vCPU's access would fault once the device no longer answers.
            let stops_answering =
                offset == COMMAND && data.first().is_some_and(|it| it & ANSWERS_MEMORY == 0);
            if stops_answering || self.power.is_some_and(|power| span.contains(&power)) {
                state.bars.place(false);
            }
            self.device.set_config(offset, data);
        }
        for (at, &byte) in span.zip(data) {
            state.interrupts.write_config(at, byte);
        }
        state.interrupts.apply(&self.device);
        let is_awake = self.power.is_none_or(|power| self.device.config::<1>(power)[0] & 3 == 0);
        let answers = if is_awake { self.device.config::<1>(COMMAND)[0] } else { 0 };
        state.answers = answers;
        state.bars.place(answers & ANSWERS_MEMORY != 0);
    }
}

impl Drop for AssignedFunction {
    fn drop(&mut self) {
        self.state.get_mut().interrupts.disable(&self.device);
    }
}
