use serde::{Deserialize, Serialize};

use super::ConfigSpace;
use crate::read_registers;
use crate::wiring::Interrupts;

const ENTRY: usize = 16;
const ENABLED: u8 = 0x80;
const ALL_MASKED: u8 = 0x40;

/// An MSI-X table of up to 64 vectors, and its pending bits.
#[derive(Clone, Serialize, Deserialize)]
pub struct Msix {
    table: Vec<[u8; ENTRY]>,
    pending: u64,
    /// The upper byte of the capability's control register.
    control: u8,
}

impl Msix {
    pub fn new(vectors: u16) -> Self {
        let mut masked = [0; ENTRY];
        masked[12] = 1;
        Self { table: vec![masked; vectors.into()], pending: 0, control: 0 }
    }

    /// Adds the capability, for a table and pending bits at these offsets in BAR 0. Returns the offset
    /// of the byte that [`Msix::set_control`] takes.
    pub fn describe(config: &mut ConfigSpace, vectors: u16, table: u32, pending: u32) -> usize {
        let body = [&(vectors - 1).to_le_bytes()[..], &table.to_le_bytes(), &pending.to_le_bytes()];
        let control = config.add_capability(0x11, &body.concat()) + 3;
        config.allow(control, &[ENABLED | ALL_MASKED]);
        control
    }

    pub fn is_enabled(&self) -> bool {
        self.control & ENABLED != 0
    }

    pub fn set_control(&mut self, control: u8, interrupts: &dyn Interrupts) {
        self.control = control;
        self.deliver(interrupts);
    }

    pub fn read_table(&self, offset: usize, data: &mut [u8]) {
        read_registers(self.table.as_flattened(), offset, data);
    }

    pub fn write_table(&mut self, offset: usize, data: &[u8], interrupts: &dyn Interrupts) {
        crate::write_registers(self.table.as_flattened_mut(), offset, data);
        self.deliver(interrupts);
    }

    pub fn read_pending(&self, offset: usize, data: &mut [u8]) {
        read_registers(&self.pending.to_le_bytes(), offset, data);
    }

    /// Sends the vector now, or once it is unmasked. A vector outside the table is never sent.
    pub fn signal(&mut self, vector: u16, interrupts: &dyn Interrupts) {
        if usize::from(vector) < self.table.len().min(64) {
            self.pending |= 1 << vector;
            self.deliver(interrupts);
        }
    }

    fn deliver(&mut self, interrupts: &dyn Interrupts) {
        if self.control & (ENABLED | ALL_MASKED) != ENABLED {
            return;
        }
        for (vector, entry) in (0..64).zip(&self.table) {
            let [address @ .., d0, d1, d2, d3, masked, _, _, _] = *entry;
            if self.pending & 1 << vector != 0 && masked & 1 == 0 {
                self.pending &= !(1 << vector);
                interrupts
                    .send_msi(u64::from_le_bytes(address), u32::from_le_bytes([d0, d1, d2, d3]));
            }
        }
    }
}
