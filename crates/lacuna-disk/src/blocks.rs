//! What the disks that lie over another have in common: they work in whole blocks.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use lacuna_erase::to_usize;

use crate::{Disk, DiskError, Result, clip};

pub const BLOCK: usize = 4096;
pub const BLOCK_BYTES: u64 = BLOCK as u64;

pub trait Blocks: Send {
    fn base(&self) -> &dyn Disk;
    fn read_blocks(&mut self, first: u64, buffer: &mut [u8]) -> Result<()>;

    fn write_blocks(&mut self, _first: u64, _data: &[u8]) -> Result<()> {
        Err(DiskError::ReadOnly)
    }
}

/// How far an overlay or a journal may grow.
#[derive(Clone, Copy)]
pub struct OverlayLimits {
    pub scratch_bytes: u64,
    /// The block map takes 7 MiB for each GiB written in long runs, and up to 86 MiB if scattered.
    pub map_bytes: u64,
}

impl OverlayLimits {
    pub const NONE: Self = Self { scratch_bytes: u64::MAX, map_bytes: u64::MAX };

    /// Returns `end`, the first free place in the file, if so many new blocks may go there.
    pub(crate) fn append<P: Copy + Into<u64>>(
        self,
        end: P,
        blocks: usize,
        map_bytes: usize,
    ) -> Result<P> {
        // An overlay's places have 32 bits, and one request cannot use up the other half of them.
        const LAST_PLACE: u64 = u32::MAX as u64 / 2;
        if map_bytes as u64 > self.map_bytes || end.into() > LAST_PLACE {
            return Err(DiskError::MapFull);
        }
        let fits = (end.into() + blocks as u64) * BLOCK_BYTES <= self.scratch_bytes;
        fits.then_some(end).ok_or(DiskError::ScratchFull)
    }
}

/// Returns the place of block `first` in a file, if it has one, and the length of the run that starts there: of up to
/// `wanted` blocks that lie one after the other, or that all have no place.
pub fn find_run<P: Copy + Into<u64>>(
    first: u64,
    wanted: usize,
    place_of: impl Fn(u64) -> Option<P>,
) -> (Option<P>, usize) {
    let place = place_of(first);
    let follows =
        |step: &u64| place_of(first + step).map(P::into) == place.map(|it| it.into() + step);
    (place, 1 + (1..).take(wanted - 1).take_while(follows).count())
}

/// Returns how many bytes landed, even after a failure.
pub fn write_counted(scratch: &File, slot: u64, data: &[u8]) -> (usize, Result<()>) {
    let mut done = 0;
    while done < data.len() {
        match scratch.write_at(&data[done..], slot * BLOCK_BYTES + done as u64) {
            Ok(0) => return (done, Err(DiskError::NoSpace)),
            Ok(count) => done += count,
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => {}
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    return (done, Err(DiskError::NoSpace));
                }
                ErrorKind::FileTooLarge => return (done, Err(DiskError::ScratchFull)),
                _ => return (done, Err(DiskError::Scratch(error))),
            },
        }
    }
    (done, Ok(()))
}

/// Cuts a range into whole blocks and the partial blocks at its ends. Each piece is its first block,
/// the bytes to skip in that block, and its place in the caller's buffer.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, usize, std::ops::Range<usize>)> {
    let head = len.min(to_usize(offset.wrapping_neg() % BLOCK_BYTES));
    let tail = len - (len - head) % BLOCK;
    [0..head, head..tail, tail..len].into_iter().filter(|part| !part.is_empty()).map(move |part| {
        let start = offset + part.start as u64;
        (start / BLOCK_BYTES, to_usize(start % BLOCK_BYTES), part)
    })
}

impl<T: Blocks> Disk for T {
    fn size(&self) -> u64 {
        self.base().size()
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let buffer = clip(self.size(), offset, buffer);
        for (block, skip, part) in pieces(offset, buffer.len()) {
            let part = &mut buffer[part];
            if part.len() >= BLOCK {
                self.read_blocks(block, part)?;
            } else {
                let mut whole = zeroize::Zeroizing::new([0; BLOCK]);
                self.read_blocks(block, &mut *whole)?;
                part.copy_from_slice(&whole[skip..][..part.len()]);
            }
        }
        Ok(())
    }

    fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        if offset.checked_add(data.len() as u64).is_none_or(|end| end > self.size()) {
            return Err(DiskError::OutOfRange);
        }
        for (block, skip, part) in pieces(offset, data.len()) {
            let part = &data[part];
            if part.len() >= BLOCK {
                self.write_blocks(block, part)?;
            } else {
                let mut whole = zeroize::Zeroizing::new([0; BLOCK]);
                self.read_blocks(block, &mut *whole)?;
                whole[skip..][..part.len()].copy_from_slice(part);
                self.write_blocks(block, &*whole)?;
            }
        }
        Ok(())
    }
}
