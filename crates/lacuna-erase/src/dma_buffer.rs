//! Writes to a dma-buf, such as the one that a display shows.
#![expect(unsafe_code, reason = "maps memory, and makes an ioctl that has no safe wrapper")]

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{SeekFrom, seek};
use rustix::io::retry_on_intr;
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

use crate::{Mapping, PAGE, to_usize};

/// From `linux/dma-buf.h`.
const SYNC: Opcode = opcode::write::<u64>(b'b', 0);
const SYNC_WRITE: u64 = 2;
const SYNC_END: u64 = 4;

pub struct DmaBuffer {
    file: OwnedFd,
    mapping: Mapping,
}

impl DmaBuffer {
    pub fn map(file: OwnedFd) -> io::Result<Self> {
        let len = to_usize(seek(&file, SeekFrom::End(0))?);
        Ok(Self { mapping: Mapping::new(file.as_fd(), 0, len, PAGE)?, file })
    }

    fn sync(&self, flags: u64) -> io::Result<()> {
        // SAFETY: the request takes these flags, and only reads them.
        Ok(retry_on_intr(|| unsafe { ioctl(&self.file, Setter::<SYNC, u64>::new(flags)) })?)
    }

    /// Afterwards the driver flushes the processor's caches, if its display needs that. Reading can be very slow.
    pub fn write<T>(&mut self, change: impl FnOnce(&mut [u8]) -> T) -> io::Result<T> {
        self.sync(SYNC_WRITE)?;
        // SAFETY: the range is mapped for as long as `self` lives, and nothing relies on what it holds.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.mapping.as_ptr(), self.mapping.size()) };
        let result = change(bytes);
        self.sync(SYNC_WRITE | SYNC_END)?;
        Ok(result)
    }

    pub fn zero(&mut self) -> io::Result<()> {
        // SAFETY: it writes only these bytes.
        self.write(|bytes| unsafe { libc::explicit_bzero(bytes.as_mut_ptr().cast(), bytes.len()) })
    }
}
