//! The shared memory through which frames go from the monitor to the desktop process. It is never wiped, and can be
//! swapped, so it may hold only ciphertext.
//!
//! Frames take its slots in turn, and a frame's patches follow each other in its slot. So no message names an offset.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use lacuna_erase::SharedMemory;

/// The monitor fills one slot while the desktop process draws from another.
pub const FRAMES_IN_FLIGHT: usize = 2;
/// It fits the largest picture with its cursor. Only the pages that frames have used take memory.
pub const MAX_FRAME_BYTES: usize = 101 << 20;

pub struct FrameRing(SharedMemory);

/// Where a patch's ciphertext starts. The default is the first frame's start.
#[derive(Clone, Copy, Default)]
pub struct RingPosition {
    slot: usize,
    offset: usize,
}

impl RingPosition {
    /// Moves past a patch, and returns where that starts. Returns `None` if the frame has no room for it.
    pub fn take(&mut self, len: usize) -> Option<Self> {
        let end = self.offset.checked_add(len).filter(|end| *end <= MAX_FRAME_BYTES)?;
        Some(std::mem::replace(self, Self { offset: end, ..*self }))
    }

    pub fn end_frame(&mut self) {
        *self = Self { slot: (self.slot + 1) % FRAMES_IN_FLIGHT, offset: 0 };
    }

    fn in_ring(self) -> usize {
        self.slot * MAX_FRAME_BYTES + self.offset
    }
}

impl FrameRing {
    const LEN: usize = FRAMES_IN_FLIGHT * MAX_FRAME_BYTES;

    pub fn create_file() -> io::Result<OwnedFd> {
        SharedMemory::create_file("lacuna-frames", Self::LEN)
    }

    pub fn map(file: impl AsFd) -> io::Result<Self> {
        SharedMemory::map(file, Self::LEN).map(Self)
    }

    pub fn write(&self, position: RingPosition, ciphertext: &[u8]) -> io::Result<()> {
        self.0.write(position.in_ring(), ciphertext).ok_or(io::ErrorKind::InvalidInput.into())
    }

    /// It gives a copy, because the monitor can change the ring at any time.
    pub fn read(&self, position: RingPosition, ciphertext: &mut [u8]) -> io::Result<()> {
        self.0.read(position.in_ring(), ciphertext).ok_or(io::ErrorKind::InvalidInput.into())
    }
}
