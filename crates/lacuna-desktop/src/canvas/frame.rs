//! Collects a frame's encrypted patches, within limits.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lacuna_channel::{FRAMES_IN_FLIGHT, FrameRing, MAX_FRAME_BYTES, RingPosition};
use lacuna_protocol::desktop::{MAX_PATCH, MAX_SIDE, PIXEL, Patch, Plane, Size};

/// Far above a whole picture of the largest size, in bands.
const MAX_PATCHES: usize = 16 << 10;
const _: () = assert!((MAX_SIDE as usize).pow(2) * PIXEL + MAX_PATCH <= MAX_FRAME_BYTES);

/// A frame as it came from the monitor: still encrypted, with its geometry checked. It counts as in flight until it
/// is dropped.
pub struct EncryptedFrame {
    ring: Arc<FrameRing>,
    patches: Vec<(Patch, RingPosition)>,
    size: Size,
    cursor: Option<[i32; 2]>,
}

/// A patch's bytes in the ring.
#[derive(Clone, Copy)]
pub struct Ciphertext<'a>(&'a FrameRing, RingPosition);

impl Ciphertext<'_> {
    /// `bytes` is as large as the patch.
    pub fn copy_to(self, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read(self.1, bytes)
    }
}

impl EncryptedFrame {
    pub fn size(&self) -> Size {
        self.size
    }

    pub fn cursor(&self) -> Option<[i32; 2]> {
        self.cursor
    }

    pub fn patches(&self) -> impl Iterator<Item = (Patch, Ciphertext<'_>)> {
        self.patches.iter().map(|&(patch, position)| (patch, Ciphertext(&self.ring, position)))
    }
}

pub struct FrameAssembler {
    ring: Arc<FrameRing>,
    /// For a monitor that shares no ring. Its ciphertext follows each patch on the stream, and passes through here.
    buffer: Option<Vec<u8>>,
    position: RingPosition,
    patches: Vec<(Patch, RingPosition)>,
}

impl FrameAssembler {
    /// Without the monitor's ring, it makes one of its own.
    pub fn new(shared: Option<FrameRing>) -> io::Result<Self> {
        let buffer = shared.is_none().then(Vec::new);
        let ring = shared.map_or_else(|| FrameRing::map(FrameRing::create_file()?), Ok)?.into();
        Ok(Self { ring, buffer, position: RingPosition::default(), patches: Vec::new() })
    }

    pub fn add(&mut self, patch: Patch, stream: &mut impl Read) -> Result<()> {
        let len = patch.area.bytes();
        let is_allowed = (1..=MAX_PATCH).contains(&len)
            && self.patches.len() < MAX_PATCHES
            && patch.order.iter().all(|&place| usize::from(place) < PIXEL);
        let position = is_allowed.then(|| self.position.take(len)).flatten();
        let position = position.context("a patch is too large")?;
        if let Some(buffer) = &mut self.buffer {
            buffer.resize(len, 0);
            stream.read_exact(buffer)?;
            self.ring.write(position, buffer)?;
        }
        self.patches.push((patch, position));
        Ok(())
    }

    pub fn finish(&mut self, size: Size, cursor: Option<[i32; 2]>) -> Result<EncryptedFrame> {
        // Each frame in flight has a reference. The limit bounds the work and the memory that a monitor can cause.
        ensure!(Arc::strong_count(&self.ring) <= FRAMES_IN_FLIGHT, "a frame came out of turn");
        let patches = std::mem::take(&mut self.patches);
        self.position.end_frame();
        let fits = |(patch, _): &(Patch, _)| {
            patch.area.is_within(if patch.plane == Plane::Screen { size } else { Size::CURSOR })
        };
        let is_sound = (size.is_allowed() || size == Size::default()) && patches.iter().all(fits);
        ensure!(is_sound, "a patch lies outside the picture");
        Ok(EncryptedFrame { ring: self.ring.clone(), patches, size, cursor })
    }
}

#[cfg(test)]
mod tests {
    use lacuna_protocol::desktop::{BGRA, Rect};

    use super::*;

    fn assembler() -> FrameAssembler {
        FrameAssembler::new(Some(FrameRing::map(FrameRing::create_file().unwrap()).unwrap()))
            .unwrap()
    }

    fn add(frames: &mut FrameAssembler, plane: Plane, x: u32, width: u32, height: u32) -> bool {
        let patch = Patch { plane, area: Rect { x, y: 0, width, height }, order: BGRA, counter: 0 };
        frames.add(patch, &mut io::empty()).is_ok()
    }

    #[test]
    fn empty_huge_and_endless_patches_are_refused() {
        assert!(!add(&mut assembler(), Plane::Screen, 0, 0, 1));
        assert!(!add(&mut assembler(), Plane::Screen, 0, u32::MAX, u32::MAX));
        for (width, most) in [(1, MAX_PATCHES), (32 << 10, MAX_FRAME_BYTES / MAX_PATCH)] {
            let mut frames = assembler();
            assert_eq!(
                (0..).take_while(|_| add(&mut frames, Plane::Screen, 0, width, 1)).count(),
                most
            );
        }
    }

    #[test]
    fn a_patch_must_lie_within_its_plane() {
        let fits = |plane, x, width| {
            let mut frames = assembler();
            assert!(add(&mut frames, plane, x, 8, 8));
            frames.finish(Size { width, height: 100 }, None).is_ok()
        };
        assert!(fits(Plane::Screen, 92, 100) && fits(Plane::Cursor, 56, 10));
        assert!(!fits(Plane::Screen, 93, 100) && !fits(Plane::Cursor, 57, 100));
        assert!(!fits(Plane::Screen, u32::MAX, 100) && !fits(Plane::Screen, 0, MAX_SIDE + 1));
    }

    #[test]
    fn a_frame_past_those_in_flight_is_refused() {
        let mut frames = assembler();
        let mut next = || frames.finish(Size::default(), None).ok();
        let mut in_flight = Vec::from_iter(std::iter::from_fn(&mut next).take(9));
        assert_eq!(in_flight.len(), FRAMES_IN_FLIGHT);
        in_flight.remove(0);
        assert!(next().is_some());
    }
}
