use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, OnceLock, PoisonError};

use rustix::fs::{
    FallocateFlags, MemfdFlags, SealFlags, SeekFrom, fallocate, fcntl_add_seals, fstat, ftruncate,
    memfd_create, seek,
};
use rustix::io::{Errno, retry_on_intr};

use crate::mapping::HUGE_PAGE;
use crate::{Mapping, PAGE, Pinner, to_usize};

/// The object behind all of a session's memory. Any process that holds it can wipe it.
///
/// No method allocates, because the heap itself grows through [`PrivateMemory::map`].
pub struct PrivateMemory {
    file: OwnedFd,
    pinner: Option<Pinner>,
    growth: Mutex<()>,
    /// Kept for the wipe, which is quicker through page tables that are already filled.
    guest_ram: OnceLock<Mapping>,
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
        Self { file, pinner, growth: Mutex::new(()), guest_ram: OnceLock::new() }
    }

    /// Maps at least `len` new, zeroed bytes. They stay allocated until the wipe.
    pub fn map(&self, len: usize) -> io::Result<Mapping> {
        self.grow(len, PAGE)
    }

    /// Like [`PrivateMemory::map`], in huge pages where the host has them. It works once.
    pub fn map_guest_ram(&self, len: usize) -> io::Result<&Mapping> {
        self.guest_ram.set(self.grow(len, HUGE_PAGE)?).map_err(|_| Errno::EXIST)?;
        Ok(self.guest_ram.get().ok_or(Errno::EXIST)?)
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

    /// Overwrites every page that exists with zeros, and only then frees them. Nothing else uses the
    /// memory any more.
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
                position = self.overwrite_from(position, end)?;
            }
        }
    }

    /// Overwrites the start of a range that has no hole, and returns where it stopped.
    fn overwrite_from(&self, start: u64, end: u64) -> io::Result<u64> {
        const WINDOW: u64 = 16 << 20;
        let window;
        let mapping = match self.guest_ram.get() {
            Some(ram) if ram.file_range().contains(&start) => ram,
            _ => {
                let base = start - start % HUGE_PAGE as u64;
                let len = to_usize(WINDOW.min(end - base));
                window = Mapping::new(self.file.as_fd(), base, len, HUGE_PAGE)?;
                &window
            }
        };
        let end = end.min(mapping.file_range().end);
        mapping.overwrite(start..end);
        Ok(end)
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
        drop(memory.map(32 << 20).unwrap());
        memory.map_guest_ram(32 << 20).unwrap();
        let file = File::from(memory.file.try_clone().unwrap());
        for &offset in offsets {
            file.write_all_at(&[0xa5; 5 * PAGE], offset).unwrap();
        }
        (memory, file)
    }

    #[test]
    fn overwriting_zeroes_each_page_in_place_and_adds_none() {
        let (memory, file) =
            with_marks(&[0, 9_000_001, (32 << 20) - 100, (64 << 20) - 5 * PAGE as u64]);
        file.write_all_at(&[1], (21 << 20) - 1).unwrap();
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
