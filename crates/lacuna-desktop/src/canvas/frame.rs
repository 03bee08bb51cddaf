//! Collects a frame's encrypted patches, within limits.

use lacuna_protocol::desktop::{MAX_PATCH, MAX_SIDE, PIXEL, Patch, Plane, Size};

/// Far above a whole picture of the largest size, in bands.
const MAX_PATCHES: usize = 16 << 10;
const MAX_BYTES: usize = MAX_SIDE as usize * MAX_SIDE as usize * PIXEL + MAX_PATCH;

/// A frame as it came from the monitor: still encrypted, with its geometry checked.
#[derive(Default)]
pub struct EncryptedFrame {
    patches: Vec<(Patch, Vec<u8>)>,
    bytes: usize,
    size: Size,
    cursor: Option<[i32; 2]>,
}

impl EncryptedFrame {
    /// Returns the place for the patch's ciphertext, unless it is past a limit.
    pub fn add(&mut self, patch: Patch) -> Option<&mut [u8]> {
        let bytes = Some(patch.area.bytes()).filter(|bytes| (1..=MAX_PATCH).contains(bytes))?;
        self.bytes += bytes;
        let is_allowed = self.bytes <= MAX_BYTES
            && self.patches.len() < MAX_PATCHES
            && patch.order.iter().all(|&place| usize::from(place) < PIXEL);
        is_allowed.then(|| self.patches.push((patch, vec![0; bytes])))?;
        self.patches.last_mut().map(|(_, ciphertext)| &mut ciphertext[..])
    }

    /// Returns `None` unless every patch lies within its plane.
    pub fn finish(&mut self, size: Size, cursor: Option<[i32; 2]>) -> Option<()> {
        let fits = |(patch, _): &(Patch, _)| {
            patch.area.is_within(if patch.plane == Plane::Screen { size } else { Size::CURSOR })
        };
        let is_sound =
            (size.is_allowed() || size == Size::default()) && self.patches.iter().all(fits);
        is_sound.then(|| (self.size, self.cursor) = (size, cursor))
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn cursor(&self) -> Option<[i32; 2]> {
        self.cursor
    }

    pub fn patches(&self) -> impl Iterator<Item = (&Patch, &[u8])> {
        self.patches.iter().map(|(patch, ciphertext)| (patch, &ciphertext[..]))
    }
}

#[cfg(test)]
mod tests {
    use lacuna_protocol::desktop::{BGRA, Rect};

    use super::*;

    fn patch(plane: Plane, x: u32, width: u32, height: u32) -> Patch {
        Patch { plane, area: Rect { x, y: 0, width, height }, order: BGRA, counter: 0 }
    }

    #[test]
    fn empty_huge_and_endless_patches_are_refused() {
        let mut frame = EncryptedFrame::default();
        assert!(frame.add(patch(Plane::Screen, 0, 0, 1)).is_none());
        assert!(frame.add(patch(Plane::Screen, 0, u32::MAX, u32::MAX)).is_none());
        let endless = std::iter::repeat(patch(Plane::Screen, 0, 1, 1));
        assert_eq!(endless.take_while(|&patch| frame.add(patch).is_some()).count(), MAX_PATCHES);
    }

    #[test]
    fn a_patch_must_lie_within_its_plane() {
        let fits = |plane, x, width| {
            let mut frame = EncryptedFrame::default();
            frame.add(patch(plane, x, 8, 8)).unwrap();
            frame.finish(Size { width, height: 100 }, None).is_some()
        };
        assert!(fits(Plane::Screen, 92, 100) && fits(Plane::Cursor, 56, 10));
        assert!(!fits(Plane::Screen, 93, 100) && !fits(Plane::Cursor, 57, 100));
        assert!(!fits(Plane::Screen, u32::MAX, 100) && !fits(Plane::Screen, 0, MAX_SIDE + 1));
    }
}
