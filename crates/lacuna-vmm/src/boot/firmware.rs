//! SeaBIOS or OVMF, as a private copy in the guest's address space.

use std::fs::File;
use std::io::Seek;

use anyhow::{Context, Result, ensure};
use lacuna_devices::GuestMemory;
use lacuna_erase::{PAGE, PrivateMemory, to_usize};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryRegion, MemoryRegionAddress};

use super::variables::{FIRST_VARIABLE, boot_entries, is_empty_store};
use crate::vm::{KVM_PAGES, Vm};

const ROM_END: u64 = 1 << 32;
const SHADOW_END: u64 = 1 << 20;
const MAX_SHADOW: u64 = 256 << 10;

/// A private copy of a file, in the guest's address space.
struct Chip {
    file: File,
    start: u64,
    len: u64,
    memory: GuestMemory,
}

impl Chip {
    fn new(file: File, end: u64, most: u64, memory: &PrivateMemory) -> Result<Self> {
        let len = file.metadata()?.len();
        ensure!(
            (1..=most).contains(&len) && len.is_multiple_of(PAGE as u64),
            "the firmware has an impossible size; reinstall its package"
        );
        let memory = crate::ram::add(memory, end - len..end)?;
        Ok(Self { file, start: end - len, len, memory })
    }

    fn copy_to(&self, memory: &GuestMemory, start: u64) -> Result<()> {
        let mut file = &self.file;
        file.rewind()?;
        memory
            .read_exact_volatile_from(GuestAddress(start), &mut file, to_usize(self.len))
            .context("cannot read the firmware")
    }
}

/// The firmware's code ends at 4 GiB.
pub struct Firmware {
    code: Chip,
    /// UEFI's variables, which outlast a reboot and not the session. A BIOS has none.
    pub flash: Option<GuestMemory>,
}

impl Firmware {
    pub fn bios(code: File, memory: &PrivateMemory, vm: &Vm) -> Result<Self> {
        let code = Chip::new(code, ROM_END, MAX_SHADOW, memory)?;
        vm.add_memory(&code.memory).map(|()| Self { code, flash: None })
    }

    pub fn uefi(
        [variables, code]: [File; 2],
        loaders: &[String],
        memory: &PrivateMemory,
        vm: &Vm,
    ) -> Result<Self> {
        let code = Chip::new(code, ROM_END, ROM_END - KVM_PAGES.end, memory)?;
        let store = Chip::new(variables, code.start, code.start - KVM_PAGES.end, memory)?;
        store.copy_to(&store.memory, store.start)?;
        let mut header = [0; _];
        store.memory.read_slice(&mut header, GuestAddress(store.start))?;
        if is_empty_store(&header) {
            let first = GuestAddress(store.start + FIRST_VARIABLE as u64);
            store.memory.write_slice(&boot_entries(loaders), first)?;
        }
        vm.add_memory(&code.memory)?;
        vm.add_read_only_memory(&store.memory)?;
        Ok(Self { code, flash: Some(store.memory) })
    }

    pub fn load(&self, ram: &GuestMemory) -> Result<()> {
        let Self { code, flash } = self;
        // A BIOS also runs from RAM that ends at 1 MiB.
        if flash.is_none() {
            code.copy_to(ram, SHADOW_END - code.len)?;
        }
        code.copy_to(&code.memory, code.start)
    }

    pub fn save_variables(&self) -> Result<Vec<u8>> {
        let Some(region) = self.flash.iter().flat_map(GuestMemory::iter).next() else {
            return Ok(Vec::new());
        };
        let mut variables = vec![0; to_usize(region.len())];
        region.read_slice(&mut variables, MemoryRegionAddress(0))?;
        Ok(variables)
    }

    /// A system that is running uses the copy of the code in its RAM, so this one may be newer.
    pub fn restore(&self, variables: &[u8]) -> Result<()> {
        if let Some(region) = self.flash.iter().flat_map(GuestMemory::iter).next() {
            ensure!(
                region.len() == variables.len() as u64,
                "the checkpoint was made with an OVMF of another size; create it again"
            );
            region.write_slice(variables, MemoryRegionAddress(0))?;
        }
        self.code.copy_to(&self.code.memory, self.code.start)
    }
}
