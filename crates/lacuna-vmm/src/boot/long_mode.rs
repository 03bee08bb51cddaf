//! The processor state of Linux's 64-bit boot protocol.

use anyhow::Result;
use kvm_bindings::{kvm_regs, kvm_segment, kvm_sregs};
use lacuna_devices::GuestMemory;
use vm_memory::{Bytes, GuestAddress};

const GDT: u64 = 0x500;
const PAGE_TABLES: u64 = 0x9000;
/// The protocol fixes the selectors: 0x10 for code, and 0x18 for data.
const DESCRIPTORS: [u64; 4] = [0, 0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];

#[derive(Clone, Copy)]
pub struct Entry {
    address: u64,
    boot_params: u64,
}

impl Entry {
    /// Writes a GDT, and page tables that map the first 4 GiB to themselves.
    pub fn prepare(ram: &GuestMemory, address: u64, boot_params: u64) -> Result<Self> {
        const WRITABLE: u64 = 0x03;
        const HUGE: u64 = 0x80;
        let table = |index: u64| PAGE_TABLES + 0x1000 * index;
        let put = |at, entries: &mut dyn Iterator<Item = u64>| {
            ram.write_slice(
                &entries.flat_map(u64::to_le_bytes).collect::<Vec<_>>(),
                GuestAddress(at),
            )
        };
        let pointers = |tables: std::ops::Range<u64>| {
            tables.map(|index| table(index) | WRITABLE).chain(std::iter::repeat(0)).take(512)
        };
        put(GDT, &mut DESCRIPTORS.into_iter())?;
        put(table(0), &mut pointers(1..2))?;
        put(table(1), &mut pointers(2..6))?;
        put(table(2), &mut (0..4 * 512).map(|page| page << 21 | HUGE | WRITABLE))?;
        Ok(Self { address, boot_params })
    }

    pub fn apply(self, general: &mut kvm_regs, special: &mut kvm_sregs) {
        const PAGING_AND_PROTECTION: u64 = 0x8000_0011;
        const PHYSICAL_ADDRESS_EXTENSION: u64 = 0x20;
        const LONG_MODE: u64 = 0x500;
        let flat = kvm_segment { limit: u32::MAX, present: 1, s: 1, g: 1, ..Default::default() };
        let data = kvm_segment { selector: 0x18, type_: 0x3, db: 1, ..flat };
        special.cs = kvm_segment { selector: 0x10, type_: 0xb, l: 1, ..flat };
        [special.ds, special.es, special.fs, special.gs, special.ss] = [data; 5];
        (special.gdt.base, special.gdt.limit) = (GDT, 31);
        special.cr0 = PAGING_AND_PROTECTION;
        special.cr3 = PAGE_TABLES;
        special.cr4 = PHYSICAL_ADDRESS_EXTENSION;
        special.efer = LONG_MODE;
        general.rip = self.address;
        general.rsi = self.boot_params;
    }
}
