use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use lacuna_protocol::saving::Run;

use crate::blocks::{BLOCK, BLOCK_BYTES, Blocks, write_counted};
use crate::{Disk, DiskError, OverlayLimits, Result};

/// What the map takes for each block, at most.
const ENTRY_BYTES: u64 = 40;

/// The overlay of a machine that is not private. Its file holds plain blocks, and those that are frozen
/// are never written again.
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
    /// `file` is empty.
    pub fn new(base: Box<dyn Disk>, file: File, limits: OverlayLimits) -> Self {
        Self { base, file, limits, places: BTreeMap::new(), frozen: 0, len: 0 }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn runs(&self) -> Vec<Run> {
        let mut runs = Vec::new();
        for (&first, &in_file) in &self.places {
            Run { first, count: 1, in_file }.append_to(&mut runs);
        }
        runs
    }

    /// From now on, the file and these runs are a [`Layer`](crate::DiskLayer).
    pub fn freeze(&mut self) -> Vec<Run> {
        self.frozen = self.len;
        self.runs()
    }

    /// The place of `first`, unless that is before `lowest`, and how many of the `wanted` blocks follow it.
    fn run(&self, first: u64, wanted: usize, lowest: u64) -> (Option<u64>, usize) {
        let place_of = |block| self.places.get(&block).copied().filter(|place| *place >= lowest);
        let place = place_of(first);
        let follows = |step: &u64| place_of(first + step) == place.map(|place| place + step);
        (place, 1 + (1..).take(wanted - 1).take_while(follows).count())
    }

    fn room_for(&self, blocks: usize) -> Result<u64> {
        self.limits.check(self.places.len() as u64 * ENTRY_BYTES, self.len + blocks as u64)?;
        Ok(self.len)
    }
}

impl Blocks for Journal {
    fn base(&self) -> &dyn Disk {
        &*self.base
    }

    fn read_blocks(&mut self, mut block: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let (place, count) = self.run(block, buffer.len() / BLOCK, 0);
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
            let (place, count) = self.run(block, data.len() / BLOCK, self.frozen);
            let place = place.map_or_else(|| self.room_for(count), Ok)?;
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
