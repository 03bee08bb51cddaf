//! The unencrypted overlay of a machine that is to be saved or forked.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use lacuna_protocol::saving::BlockRun;

use crate::blocks::{BLOCK, BLOCK_BYTES, Blocks, OverlayLimits, find_run, write_counted};
use crate::{Disk, DiskError, Result};

/// What the map takes for each block, at most.
const ENTRY_BYTES: usize = 40;

/// Its file holds plain blocks. Those that are frozen are never written again, so that children can read them.
pub struct Journal {
    base: Box<dyn Disk>,
    file: File,
    limits: OverlayLimits,
    /// Where each written block is in the file.
    places: BTreeMap<u64, u64>,
    frozen: u64,
    len: u64,
}

impl Journal {
    /// `file` must be empty.
    pub fn new(base: Box<dyn Disk>, file: File, limits: OverlayLimits) -> Self {
        Self { base, file, limits, places: BTreeMap::new(), frozen: 0, len: 0 }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn runs(&self) -> Vec<BlockRun> {
        let mut runs = Vec::new();
        for (&first, &in_file) in &self.places {
            BlockRun { first, count: 1, in_file }.append_to(&mut runs);
        }
        runs
    }

    /// Returns the runs that make the file so far a [`DiskLayer`](crate::DiskLayer). Later writes go after them.
    pub fn freeze(&mut self) -> Vec<BlockRun> {
        self.frozen = self.len;
        self.runs()
    }

    /// Where the block is in the file, unless that is before `lowest`.
    fn place(&self, block: u64, lowest: u64) -> Option<u64> {
        self.places.get(&block).copied().filter(|place| *place >= lowest)
    }
}

impl Blocks for Journal {
    fn base(&self) -> &dyn Disk {
        &*self.base
    }

    fn read_blocks(&mut self, mut block: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let (place, count) = find_run(block, buffer.len() / BLOCK, |it| self.place(it, 0));
            let (part, rest) = buffer.split_at_mut(count * BLOCK);
            match place {
                None => self.base.read_at(block * BLOCK_BYTES, part)?,
                Some(place) => self
                    .file
                    .read_exact_at(part, place * BLOCK_BYTES)
                    .map_err(DiskError::Scratch)?,
            }
            (block, buffer) = (block + count as u64, rest);
        }
        Ok(())
    }

    fn write_blocks(&mut self, mut block: u64, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            let (place, count) =
                find_run(block, data.len() / BLOCK, |it| self.place(it, self.frozen));
            let append = || self.limits.append(self.len, count, self.places.len() * ENTRY_BYTES);
            let place = place.map_or_else(append, Ok)?;
            let (part, rest) = data.split_at(count * BLOCK);
            let (landed, outcome) = write_counted(&self.file, place, part);
            self.places.extend((block..).zip(place..).take(landed / BLOCK));
            self.len = self.len.max(place + (landed / BLOCK) as u64);
            outcome?;
            (block, data) = (block + count as u64, rest);
        }
        Ok(())
    }
}
