//! Virtual PC's and Hyper-V's older images, by Microsoft's "Virtual Hard Disk Image Format Specification".

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::block_table::{BlockTableImage, Geometry};
use crate::file::ImageFile;
use crate::{Disk, DiskError, Result, SECTOR, read_struct};

pub const MAGIC: &[u8] = b"conectix";
const FIXED: u32 = 2;
const DYNAMIC: u32 = 3;

/// It ends the file. A dynamic image also begins with a copy.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Footer {
    magic: [u8; 8],
    _features_and_version: [u8; 8],
    header_offset: U64,
    _origin: [u8; 24],
    size: U64,
    _geometry: U32,
    kind: U32,
    checksum: U32,
    _rest: [u8; 444],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct DynamicHeader {
    magic: [u8; 8],
    _unused: U64,
    table_offset: U64,
    _version: U32,
    table_entries: U32,
    block_size: U32,
}

impl Footer {
    fn read(file: &mut ImageFile, offset: u64) -> Result<Option<Self>> {
        let footer: Self = read_struct(file, offset)?;
        let sum = |bytes: &[u8]| bytes.iter().copied().map(u32::from).sum::<u32>();
        let checksum = !(sum(footer.as_bytes()) - sum(footer.checksum.as_bytes()));
        Ok((footer.magic == MAGIC && footer.checksum == checksum).then_some(footer))
    }
}

/// A fixed image is a raw one but for its footer. Any other file comes back as it is.
pub fn without_footer(mut file: ImageFile) -> Result<ImageFile> {
    let end = file.size().saturating_sub(SECTOR);
    match Footer::read(&mut file, end)? {
        Some(footer) if footer.kind == FIXED && footer.size.get() <= end => {
            file.part(0, footer.size.get(), "data")
        }
        _ => Ok(file),
    }
}

pub fn open_dynamic(mut file: ImageFile) -> Result<BlockTableImage> {
    file.require(0, SECTOR, "the VHD header")?;
    let footer =
        Footer::read(&mut file, 0)?.ok_or(DiskError::Invalid("its header has a wrong checksum"))?;
    if footer.kind != DYNAMIC {
        return Err(DiskError::Snapshot);
    }
    file.require(footer.header_offset.get(), 2 * SECTOR, "the VHD header")?;
    let header: DynamicHeader = read_struct(&mut file, footer.header_offset.get())?;
    let geometry = Geometry::new(footer.size.get(), header.block_size.into())?;
    if header.magic != *b"cxsparse" || u64::from(header.table_entries) < geometry.blocks() {
        return Err(DiskError::Invalid("its header does not describe its blocks"));
    }
    // Each block begins with a bit for each of its sectors, which matters only over a parent.
    let bitmap = (u64::from(header.block_size) / SECTOR).div_ceil(8).next_multiple_of(SECTOR);
    let table =
        file.read_whole(header.table_offset.get(), 4 * geometry.blocks(), "the block table")?;
    let offsets = table.as_chunks().0.iter().map(|entry| match u32::from_be_bytes(*entry) {
        u32::MAX => 0,
        sector => u64::from(sector) * SECTOR + bitmap,
    });
    BlockTableImage::new(file, geometry, offsets.collect())
}
