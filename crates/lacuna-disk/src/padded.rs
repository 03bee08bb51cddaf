//! Makes a disk larger than its image.

use crate::{Disk, Result, clip};

/// An image with zeros after it, or zeros alone.
pub struct PaddedDisk {
    pub image: Option<Box<dyn Disk>>,
    pub size: u64,
}

impl Disk for PaddedDisk {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let inside = clip(self.image.as_ref().map_or(0, |image| image.size()), offset, buffer);
        self.image.as_mut().map_or(Ok(()), |image| image.read_at(offset, inside))
    }
}
