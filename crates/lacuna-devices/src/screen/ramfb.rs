//! The firmware's frame buffer. It is plain guest RAM.

use std::sync::Arc;

use lacuna_protocol::desktop::{BGRA, PIXEL, Rect, Size};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, transmute};

use super::{PictureBacking, PolledPicture, Surface};
use crate::GuestMemory;

pub const CONFIG_SIZE: usize = size_of::<RamfbConfig>();
/// Both firmwares use at most 1024 by 768.
const MAX_BYTES: usize = 1920 * 1200 * PIXEL;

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
    memory: GuestMemory,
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
        Some(Self { surface, memory: memory.clone() })
    }
}

impl PolledPicture for Ramfb {
    fn begin_frame(&mut self) -> Size {
        self.surface.size
    }

    fn read_row(&mut self, y: u32, row: &mut [u8]) {
        self.surface.read(&self.memory, Rect { y, height: 1, ..self.surface.size.whole() }, row);
    }
}
