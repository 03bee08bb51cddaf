use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use lacuna_base::registers;
use lacuna_channel::{CipherContext, Seal};
use lacuna_erase::PageBuffer;

use crate::block_map::{BlockMap, Slot};
use crate::blocks::{BLOCK, BLOCK_BYTES, Blocks, write_counted};
use crate::{Disk, DiskError, Result};

const BATCH: usize = 32;

/// How far an overlay may grow.
#[derive(Clone, Copy)]
pub struct OverlayLimits {
    pub scratch_bytes: u64,
    /// The block map takes 7 MiB for each GiB written in long runs, and up to 86 MiB if scattered.
    pub map_bytes: u64,
}

impl OverlayLimits {
    pub const NONE: Self = Self { scratch_bytes: u64::MAX, map_bytes: u64::MAX };

    /// Whether the map can grow beyond `map_bytes`, and the file to `blocks`.
    pub(crate) fn check(self, map_bytes: u64, blocks: u64) -> Result<()> {
        if map_bytes > self.map_bytes {
            Err(DiskError::MapFull)
        } else if blocks * BLOCK_BYTES > self.scratch_bytes {
            Err(DiskError::ScratchFull)
        } else {
            Ok(())
        }
    }
}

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
    /// `scratch` is empty.
    pub fn new(base: Box<dyn Disk>, scratch: File, limits: OverlayLimits) -> io::Result<Self> {
        let (map, staging) = Default::default();
        Ok(Self { base, scratch, limits, cipher: CipherContext::generate()?, map, staging })
    }

    /// The slot of `first`, and how many of the `wanted` blocks follow it in order: in the scratch
    /// file, or if it has no slot, in having none.
    fn run(&self, first: u64, wanted: usize) -> (Option<Slot>, usize) {
        let slot = self.map.slot_of(first);
        let follows =
            |step: &u32| self.map.slot_of(first + u64::from(*step)) == slot.map(|slot| slot + step);
        (slot, 1 + (1..).take(wanted - 1).take_while(follows).count())
    }

    fn room_for(&self, blocks: usize) -> Result<Slot> {
        // One request cannot use up the other half of the numbers.
        const LAST_SLOT: Slot = Slot::MAX / 2;
        let first = self.map.next_slot();
        if first > LAST_SLOT {
            return Err(DiskError::MapFull);
        }
        self.limits.check(self.map.bytes() as u64, u64::from(first) + blocks as u64)?;
        Ok(first)
    }
}

impl Blocks for Overlay {
    fn base(&self) -> &dyn Disk {
        &*self.base
    }

    fn read_blocks(&mut self, mut block: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let (slot, count) = self.run(block, buffer.len() / BLOCK);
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
            let (slot, count) = self.run(block, BATCH.min(data.len() / BLOCK));
            let first = slot.map_or_else(|| self.room_for(count), Ok)?;
            let (part, rest) = data.split_at(count * BLOCK);
            let staging = self.staging.at_least(part.len());
            staging.copy_from_slice(part);
            let mut seals = [Seal::default(); BATCH];
            for (seal, record) in seals.iter_mut().zip(staging.chunks_exact_mut(BLOCK)) {
                *seal = self.cipher.seal(record)?;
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
