//! A guest's disks: images that are only ever read, and an encrypted overlay that takes the writes.

mod block_map;
mod block_table;
mod blocks;
pub mod boot;
mod error;
mod file;
mod host;
mod image;
pub mod iso;
mod journal;
mod layer;
mod ova;
mod overlay;
mod packed;
mod padded;
mod qcow2;
mod seed;
mod table_cache;
mod vdi;
mod vhd;
mod vhdx;
mod vmdk;

use zerocopy::{FromBytes, IntoBytes};

pub use blocks::{BLOCK, OverlayLimits};
pub use error::{DiskError, OpenError, Result};
pub use host::ImageHost;
pub use image::{Image, open, open_all};
pub use journal::Journal;
pub use layer::DiskLayer;
pub use overlay::Overlay;
pub use padded::PaddedDisk;
pub use seed::CloudInitSeed;

pub const SECTOR: u64 = 512;
/// The most backing files that an image may have.
pub const MAX_CHAIN: usize = 64;

/// Bytes that a guest can read. Offsets and lengths need no alignment.
pub trait Disk: Send {
    /// A multiple of [`SECTOR`].
    fn size(&self) -> u64;

    /// Fills `buffer`, with zeros for whatever lies past the end.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()>;

    fn write_at(&mut self, _offset: u64, _data: &[u8]) -> Result<()> {
        Err(DiskError::ReadOnly)
    }
}

/// Reads an on-disk structure.
fn read_struct<T: FromBytes + IntoBytes>(disk: &mut dyn Disk, offset: u64) -> Result<T> {
    let mut value = T::new_zeroed();
    disk.read_at(offset, value.as_mut_bytes())?;
    Ok(value)
}

/// Fills `buffer` piece by piece, with zeros past `size`. `read` gets each piece and its position, and no piece crosses
/// a multiple of `unit`.
fn read_in_units(
    [size, unit]: [u64; 2],
    mut position: u64,
    buffer: &mut [u8],
    mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let mut rest = clip(size, position, buffer);
    while !rest.is_empty() {
        let len = rest.len().min(lacuna_erase::to_usize(unit - position % unit));
        let (piece, tail) = rest.split_at_mut(len);
        read(position, piece)?;
        (position, rest) = (position + len as u64, tail);
    }
    Ok(())
}

/// Zeroes the part of `buffer` that lies past the end of a disk, and returns the rest.
fn clip(size: u64, offset: u64, buffer: &mut [u8]) -> &mut [u8] {
    let inside = buffer.len().min(lacuna_erase::to_usize(size.saturating_sub(offset)));
    let (inside, outside) = buffer.split_at_mut(inside);
    outside.fill(0);
    inside
}
