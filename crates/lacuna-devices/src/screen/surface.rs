//! Pictures that lie in the guest's memory.

use std::sync::Arc;

use lacuna_erase::to_usize;
use lacuna_protocol::desktop::{PIXEL, PixelOrder, Rect, Size};
use serde::{Deserialize, Serialize};
use vm_memory::{GuestAddress, GuestMemoryBackend};

use crate::GuestMemory;

/// Scattered guest memory, read as one run of bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PictureBacking(Vec<Piece>);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Piece {
    address: u64,
    /// Its place in the run.
    start: u64,
    end: u64,
}

impl PictureBacking {
    /// Returns `None` unless the range is RAM.
    pub fn push(&mut self, memory: &GuestMemory, address: u64, len: u64) -> Option<()> {
        memory.get_slice(GuestAddress(address), to_usize(len)).ok()?;
        let start = self.len();
        match self.0.last_mut() {
            // RAM's regions have a gap between them, so the joined piece lies in one.
            Some(last) if last.address + (last.end - last.start) == address => last.end += len,
            _ => self.0.push(Piece { address, start, end: start + len }),
        }
        Some(())
    }

    /// Whether [`PictureBacking::push`] could have made it.
    pub fn is_valid(&self, memory: &GuestMemory) -> bool {
        let follow = |start, piece: &Piece| {
            let len = piece.end.checked_sub(start).filter(|_| piece.start == start)?;
            memory.get_slice(GuestAddress(piece.address), to_usize(len)).ok().map(|_| piece.end)
        };
        self.0.iter().try_fold(0, follow).is_some()
    }

    pub fn len(&self) -> u64 {
        self.0.last().map_or(0, |last| last.end)
    }

    pub fn pieces(&self) -> usize {
        self.0.len()
    }

    /// What lies past the end reads as zeros.
    fn read(&self, memory: &GuestMemory, mut offset: u64, mut bytes: &mut [u8]) {
        for piece in &self.0[self.0.partition_point(|piece| piece.end <= offset)..] {
            let len = to_usize(piece.end - offset).min(bytes.len());
            let address = GuestAddress(piece.address + (offset - piece.start));
            let Ok(source) = memory.get_slice(address, len) else { break };
            source.copy_to(bytes);
            (offset, bytes) = (piece.end, &mut bytes[len..]);
            if bytes.is_empty() {
                return;
            }
        }
        bytes.fill(0);
    }
}

#[derive(Clone)]
pub struct Surface {
    pub backing: Arc<PictureBacking>,
    /// Where the first pixel would lie in the backing. It wraps, for a backing that starts later.
    pub origin: u64,
    pub stride: u64,
    pub size: Size,
    pub order: PixelOrder,
}

impl Surface {
    pub fn offset_of(&self, area: Rect) -> u64 {
        self.origin.wrapping_add(u64::from(area.y) * self.stride + u64::from(area.x) * PIXEL as u64)
    }

    /// `pixels` is as large as `area`, which is not empty.
    pub fn read(&self, memory: &GuestMemory, area: Rect, pixels: &mut [u8]) {
        let has_gaps = area.row_bytes() as u64 != self.stride;
        let run = if has_gaps { area.row_bytes() } else { pixels.len() };
        for (y, bytes) in (area.y..).zip(pixels.chunks_mut(run)) {
            self.backing.read(memory, self.offset_of(Rect { y, ..area }), bytes);
        }
    }
}
