//! The read-only blocks that a checkpoint or a primary has written.

use std::fs::File;

use lacuna_erase::to_usize;
use lacuna_protocol::saving::BlockRun;

use crate::blocks::{BLOCK, BLOCK_BYTES, Blocks};
use crate::file::ImageFile;
use crate::{Disk, Result};

/// Runs of blocks in a file, which lie over another disk.
pub struct DiskLayer {
    base: Box<dyn Disk>,
    file: ImageFile,
    runs: Vec<BlockRun>,
}

impl DiskLayer {
    /// `runs` are in order, and do not overlap.
    pub fn new(base: Box<dyn Disk>, file: File, runs: Vec<BlockRun>) -> Result<Self> {
        Ok(Self { base, file: ImageFile::new(file)?, runs })
    }
}

impl Blocks for DiskLayer {
    fn base(&self) -> &dyn Disk {
        &*self.base
    }

    fn read_blocks(&mut self, mut block: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let next = self.runs.partition_point(|run| run.first + run.count <= block);
            let (disk, from, count): (&mut dyn Disk, _, _) = match self.runs.get(next) {
                Some(run) if run.first <= block => {
                    let skipped = block - run.first;
                    (&mut self.file, run.in_file + skipped, run.count - skipped)
                }
                later => (&mut *self.base, block, later.map_or(u64::MAX, |run| run.first - block)),
            };
            let count = to_usize(count).min(buffer.len() / BLOCK);
            let (part, rest) = buffer.split_at_mut(count * BLOCK);
            disk.read_at(from * BLOCK_BYTES, part)?;
            (block, buffer) = (block + count as u64, rest);
        }
        Ok(())
    }
}
