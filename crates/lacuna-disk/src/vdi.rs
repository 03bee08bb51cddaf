//! VirtualBox's images, dynamic and fixed.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use crate::block_table::{BlockTableImage, Geometry};
use crate::file::ImageFile;
use crate::{DiskError, Result, read_struct};

/// It follows a line of text.
pub const MAGIC: (usize, &[u8]) = (0x40, b"\x7f\x10\xda\xbe");
const VERSION_1_1: u32 = 0x1_0001;
const DYNAMIC: u32 = 1;
const FIXED: u32 = 2;
/// This entry and the one above it stand for zeros.
const DISCARDED: u32 = 0xffff_fffe;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct VdiHeader {
    _text_and_magic: [u8; 0x44],
    version: U32,
    _header_size: U32,
    kind: U32,
    _flags_and_comment: [u8; 260],
    table_offset: U32,
    data_offset: U32,
    _geometry: [u8; 20],
    size: U64,
    block_size: U32,
    /// It comes before each block.
    block_extra: U32,
}

pub fn open(mut file: ImageFile) -> Result<BlockTableImage> {
    file.require(0, size_of::<VdiHeader>() as u64, "the VDI header")?;
    let header: VdiHeader = read_struct(&mut file, 0)?;
    match (header.version.get(), header.kind.get()) {
        (VERSION_1_1, DYNAMIC | FIXED) => {}
        (VERSION_1_1, _) => return Err(DiskError::Snapshot),
        _ => return Err(DiskError::Unsupported("another version of VDI".into())),
    }
    let [data, block, extra] =
        [header.data_offset, header.block_size, header.block_extra].map(u64::from);
    let geometry = Geometry::new(header.size.get(), block)?;
    let table =
        file.read_whole(header.table_offset.into(), 4 * geometry.blocks(), "the block table")?;
    let offsets = table.as_chunks().0.iter().map(|entry| match u32::from_le_bytes(*entry) {
        DISCARDED.. => 0,
        index => u64::from(index).saturating_mul(block + extra).saturating_add(data + extra),
    });
    BlockTableImage::new(file, geometry, offsets.collect())
}
