//! The firmware's frame buffer. It is plain guest RAM, so only a comparison shows what changed.

use std::sync::Arc;

use lacuna_protocol::desktop::{BGRA, PIXEL, Rect, Size};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, transmute};
use zeroize::Zeroizing;

use super::{Damage, PictureBacking, Surface};
use crate::GuestMemory;

pub const CONFIG_SIZE: usize = size_of::<RamfbConfig>();
/// Both firmwares use at most 1024 by 768.
const MAX_BYTES: usize = 1920 * 1200 * PIXEL;
/// About a line of text.
const BAND: u32 = 16;

/// What firmware writes to `etc/ramfb`.
#[derive(FromBytes)]
#[repr(C)]
struct RamfbConfig {
    address: U64,
    format: U32,
    _flags: U32,
    width: U32,
    height: U32,
    stride: U32,
}

pub struct Ramfb {
    surface: Surface,
    /// As of the last comparison. Patches come from here, so the window never holds anything else.
    copy: Zeroizing<Vec<u8>>,
}

impl Ramfb {
    pub fn new(config: &[u8; CONFIG_SIZE], memory: &GuestMemory) -> Option<Self> {
        let RamfbConfig { address, format, width, height, stride, .. } = transmute!(*config);
        let size = Size { width: width.get(), height: height.get() };
        if format.get().to_le_bytes() != *b"XR24"
            || !size.is_allowed()
            || size.whole().bytes() > MAX_BYTES
        {
            return None;
        }
        let row = size.whole().row_bytes() as u64;
        let stride = if stride.get() == 0 { row } else { stride.get().into() };
        let mut backing = PictureBacking::default();
        backing.push(memory, address.get(), stride * u64::from(size.height - 1) + row)?;
        let surface = Surface { backing: Arc::new(backing), origin: 0, stride, size, order: BGRA };
        Some(Self { surface, copy: vec![0; size.whole().bytes()].into() })
    }

    pub fn size(&self) -> Size {
        self.surface.size
    }

    pub fn compare(&mut self, memory: &GuestMemory, damage: &mut Damage) {
        let whole = self.size().whole();
        let mut fresh = Zeroizing::new(vec![0; whole.row_bytes()]);
        let mut changed: Option<Rect> = None;
        for (y, old) in (0..).zip(self.copy.chunks_mut(fresh.len())) {
            self.surface.read(memory, Rect { y, height: 1, ..whole }, &mut fresh);
            if *old != **fresh {
                let pixels = || (0..whole.width).zip(old.chunks(PIXEL).zip(fresh.chunks(PIXEL)));
                let differs = |(x, (old, new))| (old != new).then_some(x);
                let x = pixels().find_map(differs).unwrap_or(0);
                let last = pixels().rev().find_map(differs).unwrap_or(x);
                let row = Rect { x, y, width: last + 1 - x, height: 1 };
                changed = Some(changed.map_or(row, |earlier| earlier.union(row)));
                old.copy_from_slice(&fresh);
            }
            if let Some(area) = changed.take_if(|_| (y + 1) % BAND == 0 || y + 1 == whole.height) {
                damage.add(area);
            }
        }
    }

    /// `area` lies within the picture.
    pub fn read(&self, area: Rect, pixels: &mut [u8]) {
        let rows = self.copy.chunks(self.size().whole().row_bytes()).skip(area.y as usize);
        for (target, row) in pixels.chunks_mut(area.row_bytes()).zip(rows) {
            target.copy_from_slice(&row[area.x as usize * PIXEL..][..area.row_bytes()]);
        }
    }
}
