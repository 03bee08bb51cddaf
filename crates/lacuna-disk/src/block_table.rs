//! An image with one table of its blocks, as VDI, VHD and VHDX have.

use lacuna_erase::to_usize;

use crate::file::ImageFile;
use crate::{Disk, DiskError, Result, SECTOR, read_in_units};

/// With the usual blocks, that is 4 TiB or more.
const MAX_BLOCKS: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct Geometry {
    size: u64,
    block_size: u64,
}

impl Geometry {
    pub fn new(size: u64, block_size: u64) -> Result<Self> {
        if size < SECTOR || block_size < SECTOR || !block_size.is_power_of_two() {
            return Err(DiskError::Invalid("its size or its block size is impossible"));
        }
        let geometry = Self { size: size / SECTOR * SECTOR, block_size };
        if geometry.blocks() > MAX_BLOCKS {
            return Err(DiskError::Unsupported(format!("more than {MAX_BLOCKS} blocks")));
        }
        Ok(geometry)
    }

    pub fn blocks(self) -> u64 {
        self.size.div_ceil(self.block_size)
    }
}

pub struct BlockTableImage {
    file: ImageFile,
    geometry: Geometry,
    /// Where each block lies in the file, or 0 for one of zeros.
    offsets: Vec<u64>,
}

impl BlockTableImage {
    /// `offsets` has one for each block.
    pub fn new(file: ImageFile, geometry: Geometry, offsets: Vec<u64>) -> Result<Self> {
        let Geometry { size, block_size } = geometry;
        for (block, &offset) in (0..).zip(&offsets).filter(|(_, offset)| **offset != 0) {
            file.require(offset, block_size.min(size - block * block_size), "data")?;
        }
        Ok(Self { file, geometry, offsets })
    }
}

impl Disk for BlockTableImage {
    fn size(&self) -> u64 {
        self.geometry.size
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let Geometry { size, block_size } = self.geometry;
        read_in_units([size, block_size], offset, buffer, |position, piece| {
            match self.offsets.get(to_usize(position / block_size)) {
                Some(&start @ 1..) => self.file.read_at(start + position % block_size, piece)?,
                _ => piece.fill(0),
            }
            Ok(())
        })
    }
}
