use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{
    FallocateFlags, MemfdFlags, SealFlags, SeekFrom, fallocate, fcntl_add_seals, fstat, ftruncate,
    memfd_create, seek,
};
use rustix::io::{Errno, pwritev, retry_on_intr};

use crate::mapping::HUGE_PAGE;
use crate::{Mapping, PAGE, Pinner, to_usize};

/// The object behind all of a session's memory. Any process that holds it can wipe it.
///
/// No method allocates, because the heap itself grows through [`PrivateMemory::map`].
pub struct PrivateMemory {
    file: OwnedFd,
    pinner: Option<Pinner>,
    growth: Mutex<()>,
}

impl PrivateMemory {
    pub fn create() -> io::Result<Self> {
        let file = memfd_create("lacuna", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        // Shrinking would free pages unwiped, and udmabuf insists on this seal.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok(Self::from_parts(file, None))
    }

    /// Takes over memory that another process created. With a pinner, every mapping is pinned.
    pub fn from_parts(file: OwnedFd, pinner: Option<Pinner>) -> Self {
        Self { file, pinner, growth: Mutex::new(()) }
    }

    /// Maps at least `len` new, zeroed bytes. They stay allocated until the wipe.
    pub fn map(&self, len: usize) -> io::Result<Mapping> {
        self.grow(len, PAGE)
    }

    /// Like [`PrivateMemory::map`], in huge pages where the host has them.
    pub fn map_guest_ram(&self, len: usize) -> io::Result<Mapping> {
        self.grow(len, HUGE_PAGE)
    }

    fn grow(&self, len: usize, align: usize) -> io::Result<Mapping> {
        let len = len.checked_next_multiple_of(PAGE).ok_or(Errno::NOMEM)?;
        let _growing = self.growth.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = self.size()?.next_multiple_of(align as u64);
        ftruncate(&self.file, offset.checked_add(len as u64).ok_or(Errno::NOMEM)?)?;
        let mapping = Mapping::new(self.file.as_fd(), offset, len, align)?;
        if align == HUGE_PAGE {
            mapping.prefer_huge_pages();
        }
        if let Some(pinner) = &self.pinner {
            pinner.pin(self.file.as_fd(), offset..offset + len as u64)?;
        }
        Ok(mapping)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(fstat(&self.file)?.st_size.unsigned_abs())
    }

    /// Overwrites every page that exists with zeros, and only then frees them.
    pub fn wipe(&self) -> io::Result<()> {
        self.overwrite()?;
        let size = self.size()?;
        if size > 0 {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            retry_on_intr(|| fallocate(&self.file, punch, 0, size))?;
        }
        Ok(())
    }

    fn overwrite(&self) -> io::Result<()> {
        let mut position = 0;
        loop {
            position = match seek(&self.file, SeekFrom::Data(position)) {
                Err(Errno::NXIO) => return Ok(()),
                found => found?,
            };
            let end = seek(&self.file, SeekFrom::Hole(position))?;
            while position < end {
                position += self.write_zeros(position, to_usize(end - position))? as u64;
            }
        }
    }

    /// A write needs no page tables, so it is as fast in a process that never mapped the memory.
    fn write_zeros(&self, offset: u64, at_most: usize) -> rustix::io::Result<usize> {
        static ZEROS: [u8; 4 * PAGE] = [0; 4 * PAGE];
        let pieces = [IoSlice::new(&ZEROS[..at_most.min(ZEROS.len())]); 128];
        let count = (at_most / ZEROS.len()).clamp(1, pieces.len());
        retry_on_intr(|| pwritev(&self.file, &pieces[..count], offset))
    }
}

impl AsFd for PrivateMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;

    fn with_marks(offsets: &[u64]) -> (PrivateMemory, File) {
        let memory = PrivateMemory::create().unwrap();
        drop(memory.map(64 << 20).unwrap());
        let file = File::from(memory.file.try_clone().unwrap());
        for &offset in offsets {
            file.write_all_at(&[0xa5; 5 * PAGE], offset).unwrap();
        }
        (memory, file)
    }

    #[test]
    fn overwriting_zeroes_each_page_in_place_and_adds_none() {
        let (memory, file) = with_marks(&[0, 9_000_001, (64 << 20) - 5 * PAGE as u64]);
        let blocks = file.metadata().unwrap().blocks();
        memory.overwrite().unwrap();
        assert_eq!(file.metadata().unwrap().blocks(), blocks);
        let mut contents = vec![1; 64 << 20];
        file.read_exact_at(&mut contents, 0).unwrap();
        assert!(contents.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn a_wipe_frees_every_page() {
        let (memory, file) = with_marks(&[PAGE as u64]);
        assert_ne!(file.metadata().unwrap().blocks(), 0);
        memory.wipe().unwrap();
        assert_eq!(file.metadata().unwrap().blocks(), 0);
    }

    #[test]
    fn nobody_can_shrink_it() {
        let (_memory, file) = with_marks(&[]);
        assert_eq!(file.set_len(0).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }

    #[test]
    fn guest_ram_starts_on_a_huge_page_after_a_small_mapping() {
        let memory = PrivateMemory::create().unwrap();
        let _small = memory.map(1).unwrap();
        let ram = memory.map_guest_ram(2 * HUGE_PAGE).unwrap();
        assert_eq!(ram.as_ptr().addr() % HUGE_PAGE, 0);
        assert_eq!(memory.size().unwrap(), 3 * HUGE_PAGE as u64);
    }
}
