//! Maps parts of the private memory, and overwrites them.
#![expect(unsafe_code, reason = "maps, unmaps and compares memory")]

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use crate::{PAGE, to_usize};

pub(crate) const HUGE_PAGE: usize = 2 << 20;
/// What [`is_zero`] compares at once.
const LINE: usize = 128;

/// A shared, writable view of part of a file, with an inaccessible page on each side.
pub struct Mapping {
    reservation: *mut u8,
    reserved: usize,
    start: *mut u8,
    len: usize,
    offset: u64,
}

// SAFETY: a mapping belongs to no thread, and gives out only raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(file: BorrowedFd, offset: u64, len: usize, align: usize) -> io::Result<Self> {
        let reserved = len + align + PAGE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let reservation: *mut u8 =
            unsafe { mmap_anonymous(null_mut(), reserved, ProtFlags::empty(), MapFlags::PRIVATE) }?
                .cast();
        let after_guard = reservation.wrapping_add(PAGE);
        let start = after_guard.wrapping_add(after_guard.align_offset(align));
        let mapping = Self { reservation, reserved, start, len, offset };
        // SAFETY: the range lies inside the reservation, which nothing else uses.
        unsafe { mapping.map_at(file, start) }?;
        Ok(mapping)
    }

    /// Shows the same part of `file` at an address, whatever was there.
    ///
    /// # Safety
    /// Nothing relies on the pages that this replaces.
    pub(crate) unsafe fn map_at(&self, file: BorrowedFd, address: *mut u8) -> io::Result<()> {
        let (start, access) = (address.cast(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the caller's.
        unsafe {
            mmap(start, self.len, access, MapFlags::SHARED | MapFlags::FIXED, file, self.offset)?;
            madvise(start, self.len, Advice::LinuxDontDump)?;
            madvise(start, self.len, Advice::LinuxDontFork)?;
        }
        Ok(())
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn size(&self) -> usize {
        self.len
    }

    pub(crate) fn file_range(&self) -> Range<u64> {
        self.offset..self.offset + self.len as u64
    }

    /// Zeroes what is mapped of a range of the file. Much of a guest's RAM is zero already, and is
    /// only read; the rest is written in large pieces, which processors do several times faster.
    pub(crate) fn overwrite(&self, range: Range<u64>) {
        let [start, end] = [range.start, range.end]
            .map(|position| to_usize(position.saturating_sub(self.offset)).min(self.len));
        for at in (start..end).step_by(HUGE_PAGE) {
            let (piece, len) = (self.start.wrapping_add(at), HUGE_PAGE.min(end - at));
            // SAFETY: the piece is mapped, and nothing else uses what is wiped or discarded.
            unsafe {
                if !is_zero(std::slice::from_raw_parts(piece, len)) {
                    libc::explicit_bzero(piece.cast(), len);
                }
            }
        }
    }

    /// A shared futex fails on a huge page of the kernel module, and `pthread_join` then aborts.
    pub(crate) fn forbid_huge_pages(&self) {
        // SAFETY: the range is mapped, and its contents do not change. A kernel that refuses has no
        // huge pages.
        let _ = unsafe { madvise(self.start.cast(), self.len, Advice::LinuxNoHugepage) };
    }

    /// Backs as much of a still empty mapping with huge pages as the host can give.
    ///
    /// Collapsing copies pages and frees the originals unwiped, so it is done here, while they hold
    /// nothing. Distributions turn off every other way to get huge pages for a memfd.
    pub(crate) fn prefer_huge_pages(&self) {
        const STRIDE: usize = 32 * HUGE_PAGE;
        let whole = self.len - self.len % HUGE_PAGE;
        for offset in (0..whole).step_by(STRIDE) {
            let (start, len) = (self.start.wrapping_add(offset), STRIDE.min(whole - offset));
            for page in (0..len).step_by(HUGE_PAGE) {
                // SAFETY: inside the mapping, which has no user yet. The kernel does not collapse a
                // range without any page.
                unsafe { start.add(page).write_volatile(0) };
            }
            // SAFETY: the range is mapped, and its contents do not change.
            if unsafe { libc::madvise(start.cast(), len, libc::MADV_COLLAPSE) } != 0 {
                return;
            }
        }
    }
}

/// Whether the bytes are whole lines of zeros. They are compared in place: compiled code would load them into
/// registers, and the kernel frees its copy of those unwiped if the process is killed in the middle of its wipe.
fn is_zero(bytes: &[u8]) -> bool {
    let (lines, rest) = bytes.as_chunks::<LINE>();
    let line_is_zero = |line: &[u8; LINE]| {
        let zero_words: usize;
        // SAFETY: it reads only the line.
        unsafe {
            std::arch::asm!(
                "xor {count:e}, {count:e}",
                ".irp word, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                "cmp qword ptr [{line} + 8 * \\word], 1",
                "adc {count:e}, 0",
                ".endr",
                line = in(reg) line,
                count = out(reg) zero_words,
                options(nostack, pure, readonly),
            );
        }
        zero_words == LINE / 8
    };
    rest.is_empty() && lines.iter().all(line_is_zero)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever took a pointer keeps the mapping alive while they use it.
        let _ = unsafe { munmap(self.reservation.cast(), self.reserved) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_bit_is_seen() {
        let mut bytes = [0; 3 * LINE];
        assert!(is_zero(&bytes));
        for bit in 0..bytes.len() * 8 {
            bytes[bit / 8] = 1 << (bit % 8);
            assert!(!is_zero(&bytes), "{bit}");
            bytes[bit / 8] = 0;
        }
    }
}
