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
