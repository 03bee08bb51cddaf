//! The flash chip in which OVMF keeps its variables, with the few commands that OVMF uses. The guest reads
//! its memory directly, and only writes come here.

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryRegion};

use crate::GuestMemory;
use crate::device::{AddressRange, BusDevice, Region, WriteEffect};
use crate::state::{DeviceModel, EncodedState};

const PROGRAM: u8 = 0x10;
const ERASE: u8 = 0x20;
const CLEAR_STATUS: u8 = 0x50;
const READ_STATUS: u8 = 0x70;
const CONFIRM: u8 = 0xd0;
const NO_ERRORS: u8 = 0;
const BLOCK: usize = 4096;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Mode {
    #[default]
    Array,
    Programming,
    Erasing,
    /// OVMF reads the status at the address where it asked for it, so the status replaces the byte there for now.
    Status {
        address: u64,
        hidden: u8,
    },
}

pub struct Flash {
    memory: GuestMemory,
    mode: Mode,
}

impl Flash {
    /// `memory` has one region.
    pub fn new(memory: GuestMemory) -> Self {
        Self { memory, mode: Mode::Array }
    }

    fn return_to_array(&mut self) {
        if let Mode::Status { address, hidden } = std::mem::take(&mut self.mode) {
            self.put(address, &[hidden]);
        }
    }

    fn put(&self, address: u64, bytes: &[u8]) {
        let _outside = self.memory.write_slice(bytes, GuestAddress(address));
    }

    fn write(&mut self, address: u64, data: &[u8]) {
        let (&[value], true) = (data, self.memory.address_in_range(GuestAddress(address))) else {
            return;
        };
        let mode = self.mode;
        self.return_to_array();
        match (mode, value) {
            (Mode::Programming, _) => self.put(address, data),
            (Mode::Erasing, CONFIRM) => self.put(address & !(BLOCK as u64 - 1), &[0xff; BLOCK]),
            (_, PROGRAM) => self.mode = Mode::Programming,
            (_, ERASE) => self.mode = Mode::Erasing,
            (_, CLEAR_STATUS | READ_STATUS) => {
                let hidden = self.memory.read_obj(GuestAddress(address)).unwrap_or(0);
                self.mode = Mode::Status { address, hidden };
                self.put(address, &[NO_ERRORS]);
            }
            _ => {}
        }
    }
}

impl BusDevice for Mutex<Flash> {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "cfi-flash", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        self.lock()
            .memory
            .iter()
            .map(|it| AddressRange::memory(it.start_addr().0, it.len()))
            .collect()
    }

    fn read(&self, _: Region, _: u64, _: &mut [u8]) {}

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let mut flash = self.lock();
        let start = flash.memory.iter().next()?.start_addr().0;
        flash.write(start + offset, data);
        None
    }

    /// The contents stay.
    fn reset(&self) {
        self.lock().return_to_array();
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.lock().mode)
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        state.decode().map(|mode| self.lock().mode = mode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_flash_programs_a_byte_and_erases_one_block() {
        let memory = GuestMemory::from_ranges(&[(GuestAddress(0x1000), 2 * BLOCK)]).unwrap();
        let mut flash = Flash::new(memory.clone());
        let mut after = |address, values: &[u8]| {
            values.iter().for_each(|value| flash.write(address, &[*value]));
            [0x1010, 0x2010].map(|at| memory.read_obj::<u8>(GuestAddress(at)).unwrap())
        };
        assert_eq!(after(0x1010, &[PROGRAM, ERASE]), [ERASE, 0]);
        assert_eq!(after(0x1010, &[CLEAR_STATUS, READ_STATUS]), [NO_ERRORS, 0]);
        assert_eq!(after(0x1010, &[0xff, 7, CONFIRM]), [ERASE, 0]);
        assert_eq!(after(0x2fff, &[ERASE, CONFIRM]), [ERASE, 0xff]);
        assert_eq!(after(0x3000, &[ERASE, CONFIRM, PROGRAM, 1]), [ERASE, 0xff]);
    }
}
