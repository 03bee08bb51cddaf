//! The one file that holds a session's memory.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use rustix::fs::{fstat, ftruncate};
use rustix::io::Errno;

use crate::mapping::HUGE_PAGE;
use crate::module::base::{self, FrozenBase};
use crate::module::{self, EndedBy, GUEST_AREA};
use crate::{Mapping, PAGE, Pinner, memfd};

/// What kind of file holds the memory.
pub enum MemoryBacking {
    /// With a pinner, every mapping is pinned.
    Memfd(Option<Pinner>),
    /// A session of the core kernel module.
    Module,
}

/// The object behind all of a session's memory. Any process that holds it can wipe it, and one maps it.
///
/// No method allocates, because the heap itself grows through [`PrivateMemory::map`].
pub struct PrivateMemory {
    file: OwnedFd,
    backing: MemoryBacking,
    mapped_bytes: Mutex<u64>,
    /// It is kept because the wipe is quicker through a mapping whose page tables exist.
    guest_ram: OnceLock<Mapping>,
    /// Counts the pieces that threads have taken in [`PrivateMemory::wipe_guest_ram`].
    pieces_taken: AtomicUsize,
}

impl PrivateMemory {
    /// Makes a memfd.
    pub fn create() -> io::Result<Self> {
        Ok(Self::from_parts(memfd::create()?, MemoryBacking::Memfd(None)))
    }

    /// Takes over a file that nobody has mapped yet.
    pub fn from_parts(file: OwnedFd, backing: MemoryBacking) -> Self {
        let (mapped_bytes, guest_ram, pieces_taken) = Default::default();
        Self { file, backing, mapped_bytes, guest_ram, pieces_taken }
    }

    /// Whether the kernel erases it, with no help from a process.
    pub fn is_in_module(&self) -> bool {
        matches!(self.backing, MemoryBacking::Module)
    }

    /// Maps at least `len` new, zeroed bytes. They stay allocated until the wipe.
    pub fn map(&self, len: usize) -> io::Result<Mapping> {
        self.grow(len, PAGE)
    }

    /// Like [`PrivateMemory::map`], in huge pages where the host has them. It works once.
    pub fn map_guest_ram(&self, len: usize) -> io::Result<&Mapping> {
        let mapping = match self.backing {
            MemoryBacking::Module => Mapping::new(self.file.as_fd(), GUEST_AREA, len, HUGE_PAGE),
            MemoryBacking::Memfd(_) => self.grow(len, HUGE_PAGE),
        };
        self.guest_ram.set(mapping?).map_err(|_| Errno::EXIST)?;
        self.guest_ram()
    }

    fn guest_ram(&self) -> io::Result<&Mapping> {
        Ok(self.guest_ram.get().ok_or(Errno::NOENT)?)
    }

    /// Zeroes the huge pages of the guest's RAM that lie within these addresses of this process, and
    /// frees them unless they are pinned.
    pub fn discard(&self, addresses: Range<usize>) -> io::Result<()> {
        let (file, ram) = (self.file.as_fd(), self.guest_ram()?);
        let [start, end] = [addresses.start, addresses.end].map(|address| {
            ram.file_range().start
                + address.saturating_sub(ram.as_ptr().addr()).min(ram.size()) as u64
        });
        let range = start.next_multiple_of(HUGE_PAGE as u64)..end - end % HUGE_PAGE as u64;
        match &self.backing {
            _ if range.is_empty() => Ok(()),
            MemoryBacking::Module => base::discard(file, range),
            // A new page in the hole would not be pinned.
            MemoryBacking::Memfd(Some(_)) => {
                ram.overwrite(range);
                Ok(())
            }
            MemoryBacking::Memfd(None) => {
                for start in range.clone().step_by(HUGE_PAGE) {
                    let piece = start..start + HUGE_PAGE as u64;
                    if memfd::first_page(file, piece.clone())?.is_some() {
                        ram.overwrite(piece);
                    }
                }
                memfd::free(file, range)
            }
        }
    }

    /// The first part of the guest's RAM from this offset on that may hold anything but zeros.
    pub fn next_guest_data(&self, offset: u64) -> io::Result<Option<Range<u64>>> {
        let Range { start, end } = self.guest_ram()?.file_range();
        let data = memfd::next_data(self.file.as_fd(), start + offset..end)?;
        Ok(data.map(|data| data.start - start..data.end - start))
    }

    /// Turns a public session's guest RAM into a base, where the kernel module backs it.
    pub fn freeze(&self) -> io::Result<Option<FrozenBase>> {
        self.is_in_module().then(|| FrozenBase::freeze(self.file.as_fd())).transpose()
    }

    fn grow(&self, len: usize, align: usize) -> io::Result<Mapping> {
        let len = len.checked_next_multiple_of(PAGE).ok_or(Errno::NOMEM)?;
        let mut mapped_bytes = self.mapped_bytes.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = mapped_bytes.next_multiple_of(align as u64);
        let end = offset.checked_add(len as u64).ok_or(Errno::NOMEM)?;
        let mapping = Mapping::new(self.file.as_fd(), offset, len, align)?;
        *mapped_bytes = end;
        if align == PAGE {
            mapping.forbid_huge_pages();
        }
        if let MemoryBacking::Memfd(pinner) = &self.backing {
            ftruncate(&self.file, end)?;
            if align == HUGE_PAGE {
                mapping.prefer_huge_pages();
            }
            pinner.iter().try_for_each(|pinner| pinner.pin(self.file.as_fd(), offset..end))?;
        }
        Ok(mapping)
    }

    /// Makes the wipe cover this thread's kernel stack and saved registers, where the kernel module backs it.
    /// A wipe then kills this process. The thread has set `no_new_privs`.
    pub fn cover_thread(&self) -> io::Result<()> {
        if self.is_in_module() { module::join(self.file.as_fd()) } else { Ok(()) }
    }

    /// Makes the wipe cover KVM's copies of a machine's registers, where the kernel module backs it.
    pub fn cover_vm(&self, vm: &impl AsRawFd) -> io::Result<()> {
        if self.is_in_module() { module::adopt_vm(self.file.as_fd(), vm) } else { Ok(()) }
    }

    /// Does most of [`PrivateMemory::wipe`]'s work ahead of it. Threads that call it at the same time share that work.
    /// Nothing uses the guest's RAM any more.
    pub fn wipe_guest_ram(&self) -> io::Result<()> {
        const PIECE: usize = 16 * HUGE_PAGE;
        let Some(ram) = self.guest_ram.get().filter(|_| !self.is_in_module()) else {
            return Ok(());
        };
        // From the end, since the kernel's search for the next hole would otherwise cover all the rest each time.
        let (first, count) = (ram.file_range().start, ram.size().div_ceil(PIECE));
        let take = || count.checked_sub(1 + self.pieces_taken.fetch_add(1, Ordering::Relaxed));
        while let Some(index) = take() {
            let [start, end] =
                [index, index + 1].map(|it| first + ram.size().min(it * PIECE) as u64);
            memfd::wipe(self.file.as_fd(), Some(ram), start..end)?;
        }
        Ok(())
    }

    /// Zeroes and frees it all. Nothing else uses the memory any more.
    pub fn wipe(&self) -> io::Result<EndedBy> {
        match self.backing {
            MemoryBacking::Memfd(_) => {
                let whole = 0..fstat(&self.file)?.st_size.unsigned_abs();
                memfd::wipe(self.file.as_fd(), self.guest_ram.get(), whole).map(|()| EndedBy::Owner)
            }
            MemoryBacking::Module => module::end(self.file.as_fd()),
        }
    }
}

impl AsFd for PrivateMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn two_threads_wipe_all_of_the_guests_ram_and_nothing_beside_it() {
        const SIZE: usize = 41 * HUGE_PAGE + PAGE;
        let memory = PrivateMemory::create().unwrap();
        let _before = memory.map(PAGE).unwrap();
        let Range { start, end } = memory.map_guest_ram(SIZE).unwrap().file_range();
        let _after = memory.map(PAGE).unwrap();
        let file = std::fs::File::from(memory.file.try_clone().unwrap());
        file.write_all_at(&vec![1; HUGE_PAGE + SIZE + PAGE], 0).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| memory.wipe_guest_ram().unwrap());
            memory.wipe_guest_ram().unwrap();
        });
        let data_from = |offset| memfd::next_data(file.as_fd(), offset..u64::MAX).unwrap();
        assert_eq!([0, start].map(data_from), [Some(0..start), Some(end..end + PAGE as u64)]);
    }

    #[test]
    fn guest_ram_starts_on_a_huge_page_after_a_small_mapping() {
        let memory = PrivateMemory::create().unwrap();
        let _small = memory.map(1).unwrap();
        let ram = memory.map_guest_ram(2 * HUGE_PAGE).unwrap();
        assert_eq!(ram.as_ptr().addr() % HUGE_PAGE, 0);
        assert_eq!(ram.file_range(), HUGE_PAGE as u64..3 * HUGE_PAGE as u64);
    }
}
