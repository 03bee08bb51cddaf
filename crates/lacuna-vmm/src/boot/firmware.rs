use std::fs::File;
use std::io::Seek;

use anyhow::{Context, Result, ensure};
use lacuna_devices::GuestMemory;
use lacuna_erase::{PAGE, PrivateMemory, to_usize};
use vm_memory::{Bytes, GuestAddress};

use crate::vm::KVM_PAGES;

const ROM_END: u64 = 1 << 32;
const SHADOW_END: u64 = 1 << 20;
const MAX_SHADOW: u64 = 256 << 10;

/// A private, writable copy of the firmware that ends at 4 GiB. With no flash behind it, UEFI
/// variables last only as long as the session.
pub struct Firmware {
    files: Vec<(File, u64)>,
    len: u64,
    rom: GuestMemory,
    /// A BIOS also runs from RAM that ends at 1 MiB.
    shadowed: bool,
}

impl Firmware {
    pub fn new(files: Vec<File>, shadowed: bool, memory: &PrivateMemory) -> Result<Self> {
        let with_len = |file: File| file.metadata().map(|metadata| (file, metadata.len()));
        let files = files.into_iter().map(with_len).collect::<Result<Vec<_>, _>>()?;
        let len: u64 = files.iter().map(|(_, len)| len).sum();
        let limit = if shadowed { MAX_SHADOW } else { ROM_END - KVM_PAGES.end };
        ensure!(
            (1..=limit).contains(&len) && len.is_multiple_of(PAGE as u64),
            "the firmware has an impossible size; reinstall its package"
        );
        let rom = crate::ram::place(
            Box::leak(Box::new(memory.map(to_usize(len))?)),
            std::slice::from_ref(&(ROM_END - len..ROM_END)),
        )?;
        Ok(Self { files, len, rom, shadowed })
    }

    pub fn rom(&self) -> &GuestMemory {
        &self.rom
    }

    pub fn load(&mut self, ram: &GuestMemory) -> Result<()> {
        let shadow = self.shadowed.then_some((ram, SHADOW_END));
        for (memory, end) in shadow.into_iter().chain([(&self.rom, ROM_END)]) {
            let mut address = end - self.len;
            for (file, len) in &mut self.files {
                file.rewind()?;
                memory
                    .read_exact_volatile_from(GuestAddress(address), file, to_usize(*len))
                    .context("cannot read the firmware")?;
                address += *len;
            }
        }
        Ok(())
    }
}
