//! The scattered guest memory of one transfer.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use lacuna_disk::Disk;
use lacuna_erase::PageBuffer;
use vm_memory::{GuestAddress, GuestMemoryBackend, VolatileSlice};
use zerocopy::{FromBytes, IntoBytes};

use crate::GuestMemory;

/// Disk data passes through a buffer of this size, so that the guest cannot change it while it is
/// being encrypted or checked.
const CHUNK: usize = 128 << 10;

/// The driver broke the protocol, and the device stops until it is reset. The text is for the trace.
pub struct DriverFault(pub &'static str);

impl DriverFault {
    pub const TOO_SHORT: Self = Self("a request is too short");
}

/// Cuts a transfer short, to be served again later. One request can ask for gigabytes, and must not
/// delay the wipe.
pub struct Pause<'a> {
    is_wanted: &'a AtomicBool,
    has_cut_short: Cell<bool>,
}

impl<'a> Pause<'a> {
    pub fn new(is_wanted: &'a AtomicBool) -> Self {
        Self { is_wanted, has_cut_short: Cell::new(false) }
    }

    fn cuts_short(&self) -> bool {
        self.has_cut_short.set(self.has_cut_short() || self.is_wanted.load(Ordering::Acquire));
        self.has_cut_short()
    }

    pub fn has_cut_short(&self) -> bool {
        self.has_cut_short.get()
    }
}

/// Scattered guest memory, used up from the front.
pub struct Buffers<'a> {
    slices: VecDeque<VolatileSlice<'a>>,
    len: usize,
    pause: &'a Pause<'a>,
}

impl<'a> Buffers<'a> {
    pub(crate) fn new(pause: &'a Pause<'a>) -> Self {
        Self { slices: VecDeque::new(), len: 0, pause }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where they lie in this process, in pieces, until the device is paused.
    pub fn addresses(&self) -> impl Iterator<Item = Range<usize>> {
        const PIECE: usize = 64 << 20;
        let pieces = self.slices.iter().flat_map(|slice| {
            let start = slice.ptr_guard().as_ptr().addr();
            let end = start + slice.len();
            (start..end).step_by(PIECE).map(move |at| at..end.min(at + PIECE))
        });
        pieces.take_while(|_| !self.pause.cuts_short())
    }

    /// Returns `None` unless the range is RAM.
    pub(crate) fn push_range(
        &mut self,
        memory: &'a GuestMemory,
        address: u64,
        len: usize,
    ) -> Option<()> {
        memory.get_slice(GuestAddress(address), len).ok().map(|slice| self.push(slice))
    }

    pub(crate) fn append(&mut self, other: Self) {
        other.slices.into_iter().for_each(|slice| self.push(slice));
    }

    pub(crate) fn push(&mut self, slice: VolatileSlice<'a>) {
        self.len += slice.len();
        self.slices.push_back(slice);
    }

    /// Removes `len` bytes, and shows `visit` each piece with its position among them.
    fn consume(
        &mut self,
        len: usize,
        mut visit: impl FnMut(usize, VolatileSlice<'a>),
    ) -> Result<(), DriverFault> {
        self.len = self.len.checked_sub(len).ok_or(DriverFault::TOO_SHORT)?;
        let mut done = 0;
        while done < len {
            let mut slice = self.slices.pop_front().ok_or(DriverFault::TOO_SHORT)?;
            if slice.len() > len - done {
                let rest;
                (slice, rest) = slice.split_at(len - done).or(Err(DriverFault::TOO_SHORT))?;
                self.slices.push_front(rest);
            }
            visit(done, slice);
            done += slice.len();
        }
        Ok(())
    }

    pub fn split_front(&mut self, len: usize) -> Result<Self, DriverFault> {
        let mut front = Self::new(self.pause);
        self.consume(len, |_, slice| front.push(slice))?;
        Ok(front)
    }

    pub fn read(&mut self, bytes: &mut [u8]) -> Result<(), DriverFault> {
        self.consume(bytes.len(), |at, slice| {
            slice.copy_to(&mut bytes[at..]);
        })
    }

    /// Reads an integer, an array, or a structure that derives `zerocopy`'s traits.
    pub fn read_as<T: FromBytes + IntoBytes>(&mut self) -> Result<T, DriverFault> {
        let mut value = T::new_zeroed();
        self.read(value.as_mut_bytes()).map(|()| value)
    }

    /// Writes as much of `bytes` as fits, and returns how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        let len = bytes.len().min(self.len);
        let written = self.consume(len, |at, slice| slice.copy_from(&bytes[at..len]));
        written.map_or(0, |()| len)
    }

    /// Fills all the buffers from a disk. Returns whether that worked.
    pub fn fill_from(
        &mut self,
        disk: &mut dyn Disk,
        mut offset: u64,
        bounce: &mut PageBuffer,
    ) -> bool {
        while self.len > 0 && !self.pause.cuts_short() {
            let chunk = bounce.at_least(self.len.min(CHUNK));
            if disk.read_at(offset, chunk).is_err() {
                return false;
            }
            offset += self.write(chunk) as u64;
        }
        self.len == 0
    }

    /// Writes all the buffers to a disk. Returns whether it got to their end.
    pub fn drain_to(
        &mut self,
        disk: &mut dyn Disk,
        mut offset: u64,
        bounce: &mut PageBuffer,
    ) -> lacuna_disk::Result<bool> {
        while self.len > 0 && !self.pause.cuts_short() {
            let chunk = bounce.at_least(self.len.min(CHUNK));
            if self.read(chunk).is_err() {
                return Ok(false);
            }
            disk.write_at(offset, chunk)?;
            offset += chunk.len() as u64;
        }
        Ok(self.len == 0)
    }
}
