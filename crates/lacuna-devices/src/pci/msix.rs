//! An MSI-X table, and the pending bits of one that has up to 64 vectors.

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
    pub(super) pending: u64,
}

impl MsixTable {
    pub fn new(vectors: u16) -> Self {
        let masked = Entry { address: 0, data: 0, control: MASKED };
        Self { entries: vec![masked; vectors.into()], pending: 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        self.entries.as_bytes()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.entries.as_mut_bytes()
    }

    /// The address and the data of a vector that is not masked.
    pub fn message(&self, vector: usize) -> Option<(u64, u32)> {
        let entry = self.entries.get(vector)?;
        (entry.control & MASKED == 0).then_some((entry.address, entry.data))
    }

    /// A vector outside the table is never sent.
    pub(super) fn mark_pending(&mut self, vector: u16) {
        if usize::from(vector) < self.entries.len() {
            self.pending |= 1 << vector;
        }
    }

    /// Sends each pending vector that is not masked.
    pub(super) fn deliver(&mut self, interrupts: &dyn Interrupts) {
        for vector in 0..self.entries.len() {
            if self.pending & 1 << vector != 0
                && let Some((address, data)) = self.message(vector)
            {
                self.pending &= !(1 << vector);
                interrupts.send_msi(address, data);
            }
        }
    }
}
