//! Memory that two processes map. It is no part of a private memory, so nothing wipes it after a kill.
#![expect(unsafe_code, reason = "copies from and to memory that another process can change")]

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};

use crate::{Mapping, PAGE};

pub struct SharedMemory(Mapping);

impl SharedMemory {
    /// A memfd whose size is sealed, so that no process can make another's access fault. A page takes memory only once it
    /// is used.
    pub fn create_file(name: &str, len: usize) -> io::Result<OwnedFd> {
        let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, len as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    /// The file comes from [`SharedMemory::create_file`], with this length.
    pub fn map(file: impl AsFd, len: usize) -> io::Result<Self> {
        if usize::try_from(fstat(&file)?.st_size) != Ok(len) {
            return Err(io::Error::other("the shared memory has the wrong size"));
        }
        Mapping::new(file.as_fd(), 0, len, PAGE).map(Self)
    }

    fn start_of(&self, offset: usize, len: usize) -> Option<*mut u8> {
        (offset.checked_add(len)? <= self.0.size()).then(|| self.0.as_ptr().wrapping_add(offset))
    }

    /// Returns `None` unless the range lies within it. What is written meanwhile gives a mixture of old and new bytes.
    #[must_use]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Option<()> {
        let source = self.start_of(offset, bytes.len())?;
        // SAFETY: the range is mapped, no reference points into it, and any bytes are valid.
        unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Some(())
    }

    /// Returns `None` unless the range lies within it.
    #[must_use]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        let target = self.start_of(offset, bytes.len())?;
        // SAFETY: the range is mapped, and no reference points into it.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Some(())
    }

    /// Only for memory that the other process reads and never writes, as a display does.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: all of it is mapped, and the borrow keeps this process's other uses out.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr(), self.0.size()) }
    }

    pub fn wipe(&mut self) {
        self.0.overwrite(self.0.file_range());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_views_share_their_bytes_within_bounds_and_the_size_is_fixed() {
        let file = SharedMemory::create_file("test", 5000).unwrap();
        let [mut first, second] = [(); 2].map(|()| SharedMemory::map(&file, 5000).unwrap());
        let mut bytes = [0; 3];
        first.write(4997, b"abc").unwrap();
        assert_eq!((second.read(4997, &mut bytes), &bytes), (Some(()), b"abc"));
        first.wipe();
        assert_eq!((second.read(4997, &mut bytes), bytes), (Some(()), [0; 3]));
        for offset in [4998, usize::MAX] {
            assert_eq!([first.write(offset, &bytes), first.read(offset, &mut bytes)], [None; 2]);
        }
        assert!(ftruncate(&file, 0).is_err() && SharedMemory::map(&file, 5001).is_err());
    }
}
