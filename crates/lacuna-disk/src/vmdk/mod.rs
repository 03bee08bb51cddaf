//! VMware's images, by its "Virtual Disk Format 5.0": one sparse file, or a descriptor that names its extents.

mod descriptor;
mod sparse;

use lacuna_erase::to_usize;

use self::descriptor::{Descriptor, ExtentKind, ExtentLine};
use self::sparse::SparseExtent;
use crate::file::ImageFile;
use crate::{Disk, DiskError, Result, clip, read_in_units};

enum Extent {
    Sparse(Box<SparseExtent>),
    Flat(ImageFile),
    Zeros,
}

pub struct Vmdk {
    /// Each after where it starts and ends in the disk.
    extents: Vec<([u64; 2], Extent)>,
    /// The name of a snapshot's parent.
    pub parent: Option<Vec<u8>>,
    /// That parent, once it is open.
    pub base: Option<Box<dyn Disk>>,
}

pub fn is_vmdk(start: &[u8]) -> bool {
    start.starts_with(sparse::MAGIC) || descriptor::is_descriptor(start)
}

impl Vmdk {
    /// `start` is the beginning of the file, and `open_named` opens one that it names.
    pub fn open(
        mut file: ImageFile,
        start: &[u8],
        mut open_named: impl FnMut(&[u8]) -> Result<ImageFile>,
    ) -> Result<Self> {
        if start.starts_with(sparse::MAGIC) {
            // Its own name in the descriptor is stale once the file has been renamed.
            let (extent, Descriptor { extents, parent }) = SparseExtent::open(file)?;
            if extents.len() != 1 {
                return Err(DiskError::PartOfSplit);
            }
            let extents = vec![([0, extent.size], Extent::Sparse(extent.into()))];
            return Ok(Self { extents, parent, base: None });
        }
        let text = file.read_whole(0, file.len().min(descriptor::MAX_LEN), "the descriptor")?;
        let (Descriptor { extents: lines, parent }, mut extents, mut end) =
            (descriptor::parse(&text)?, Vec::new(), 0);
        for ExtentLine { size, kind, name } in lines {
            let extent = match kind {
                ExtentKind::Sparse => {
                    Extent::Sparse(SparseExtent::open(open_named(&name)?)?.0.into())
                }
                ExtentKind::Flat(offset) => {
                    Extent::Flat(open_named(&name)?.part(offset, size, "data")?)
                }
                ExtentKind::Zeros => Extent::Zeros,
            };
            extents.push(([end, end + size], extent));
            end += size;
        }
        (end > 0)
            .then_some(Self { extents, parent, base: None })
            .ok_or(DiskError::Invalid("its descriptor lists no extent"))
    }
}

impl Disk for Vmdk {
    fn size(&self) -> u64 {
        self.extents.last().map_or(0, |([_, end], _)| *end)
    }

    fn read_at(&mut self, mut position: u64, buffer: &mut [u8]) -> Result<()> {
        let mut rest = clip(self.size(), position, buffer);
        let first = self.extents.partition_point(|([_, end], _)| *end <= position);
        for ([start, end], extent) in &mut self.extents[first..] {
            if rest.is_empty() {
                break;
            }
            let (part, tail) = rest.split_at_mut(rest.len().min(to_usize(*end - position)));
            match extent {
                Extent::Zeros => part.fill(0),
                Extent::Flat(file) => file.read_at(position - *start, part)?,
                Extent::Sparse(sparse) => read_in_units(
                    [sparse.size, sparse.grain_size],
                    position - *start,
                    part,
                    |within, piece| {
                        match (sparse.read(within, piece)?, &mut self.base) {
                            (true, _) => {}
                            (false, Some(base)) => base.read_at(*start + within, piece)?,
                            (false, None) => piece.fill(0),
                        }
                        Ok(())
                    },
                )?,
            }
            (position, rest) = (position + part.len() as u64, tail);
        }
        Ok(())
    }
}
