//! The flash chip in which OVMF keeps its variables, with the few commands that OVMF uses. The guest reads
//! its memory directly, and only writes come here.

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};

use crate::GuestMemory;

const PROGRAM: u8 = 0x10;
const ERASE: u8 = 0x20;
const CLEAR_STATUS: u8 = 0x50;
const READ_STATUS: u8 = 0x70;
const CONFIRM: u8 = 0xd0;
const NO_ERRORS: u8 = 0;
const BLOCK: usize = 4096;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Array,
    Programming,
    Erasing,
    /// OVMF reads the status where it asked for it, so there it stands in for this byte.
    Status {
        address: u64,
        hidden: u8,
    },
}

pub struct Flash {
    memory: GuestMemory,
    pub mode: Mode,
}

impl Flash {
    pub fn new(memory: GuestMemory) -> Self {
        Self { memory, mode: Mode::Array }
    }

    /// Keeps the contents.
    pub fn reset(&mut self) {
        if let Mode::Status { address, hidden } = std::mem::take(&mut self.mode) {
            self.put(address, &[hidden]);
        }
    }

    fn put(&self, address: u64, bytes: &[u8]) {
        let _outside = self.memory.write_slice(bytes, GuestAddress(address));
    }

    pub fn write(&mut self, address: u64, data: &[u8]) {
        let (&[value], true) = (data, self.memory.address_in_range(GuestAddress(address))) else {
            return;
        };
        let mode = self.mode;
        self.reset();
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
