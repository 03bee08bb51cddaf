//! An MSI-X table of up to 64 vectors, and its pending bits.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::wiring::Interrupts;

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Entry {
    address: u64,
    data: u32,
    control: u32,
}

const MASKED: u32 = 1;

pub struct MsixTable {
    entries: Vec<Entry>,
    pub pending: u64,
}

impl MsixTable {
    pub fn new(vectors: u16) -> Self {
        let masked = Entry { address: 0, data: 0, control: MASKED };
        Self { entries: vec![masked; vectors.into()], pending: 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        self.entries.as_bytes()
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        crate::write_registers(self.entries.as_mut_bytes(), offset, data);
    }

    /// A vector outside the table is never sent.
    pub fn mark_pending(&mut self, vector: u16) {
        if usize::from(vector) < self.entries.len() {
            self.pending |= 1 << vector;
        }
    }

    /// Sends each pending vector that is not masked.
    pub fn deliver(&mut self, interrupts: &dyn Interrupts) {
        for (vector, entry) in self.entries.iter().enumerate() {
            if self.pending & 1 << vector != 0 && entry.control & MASKED == 0 {
                self.pending &= !(1 << vector);
                interrupts.send_msi(entry.address, entry.data);
            }
        }
    }
}
