//! The encrypted overlay that takes a private session's writes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use lacuna_base::registers;
use lacuna_channel::{CipherContext, Seal};
use lacuna_erase::PageBuffer;

use crate::block_map::BlockMap;
use crate::blocks::{BLOCK, BLOCK_BYTES, Blocks, OverlayLimits, find_run, write_counted};
use crate::{Disk, DiskError, Result};

const BATCH: usize = 32;

/// A writable disk over one that is only read. Writes are encrypted, block by block, into a scratch
/// file, which holds nothing else: the key, the nonces, the tags and the map stay in memory.
pub struct Overlay {
    base: Box<dyn Disk>,
    scratch: File,
    limits: OverlayLimits,
    cipher: CipherContext,
    map: BlockMap,
    staging: PageBuffer,
}

impl Overlay {
    /// `scratch` must be empty.
    pub fn new(base: Box<dyn Disk>, scratch: File, limits: OverlayLimits) -> io::Result<Self> {
        let (map, staging) = Default::default();
        Ok(Self { base, scratch, limits, cipher: CipherContext::generate()?, map, staging })
    }
}

impl Blocks for Overlay {
    fn base(&self) -> &dyn Disk {
        &*self.base
    }

    fn read_blocks(&mut self, mut block: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let (slot, count) = find_run(block, buffer.len() / BLOCK, |it| self.map.slot_of(it));
            let (part, rest) = buffer.split_at_mut(count * BLOCK);
            match slot {
                None => self.base.read_at(block * BLOCK_BYTES, part)?,
                Some(first) => {
                    let offset = u64::from(first) * BLOCK_BYTES;
                    self.scratch.read_exact_at(part, offset).map_err(DiskError::Scratch)?;
                    for (slot, record) in (first..).zip(part.chunks_exact_mut(BLOCK)) {
                        self.cipher.open(self.map.seal(slot), record)?;
                    }
                    registers::overwrite();
                }
            }
            block += count as u64;
            buffer = rest;
        }
        Ok(())
    }

    fn write_blocks(&mut self, mut block: u64, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            let wanted = BATCH.min(data.len() / BLOCK);
            let (slot, count) = find_run(block, wanted, |it| self.map.slot_of(it));
            let append = || self.limits.append(self.map.next_slot(), count, self.map.bytes());
            let first = slot.map_or_else(append, Ok)?;
            let (part, rest) = data.split_at(count * BLOCK);
            let staging = self.staging.at_least(part.len());
            let mut seals = [Seal::default(); BATCH];
            let records = part.chunks_exact(BLOCK).zip(staging.chunks_exact_mut(BLOCK));
            for (seal, (plain, record)) in seals.iter_mut().zip(records) {
                *seal = self.cipher.seal_into(plain, record)?;
            }
            // The write may sleep, and the kernel would then save round keys with the registers.
            registers::overwrite();
            // Blocks that landed before a failure have replaced the old ones, and need their seals.
            let (landed, outcome) = write_counted(&self.scratch, first.into(), staging);
            for ((block, slot), seal) in (block..).zip(first..).zip(&seals[..landed / BLOCK]) {
                self.map.record(block, slot, *seal);
            }
            outcome?;
            block += count as u64;
            data = rest;
        }
        Ok(())
    }
}
