//! virtio-gpu's structures. Each command and each reply follows a [`GpuHeader`]. Padding at a command's end is left out.

use lacuna_protocol::desktop::Rect;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct GpuHeader {
    pub kind: u32,
    pub flags: u32,
    pub fence: u64,
    pub context: u32,
    pub ring_and_padding: u32,
}

#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Area {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

impl From<Area> for Rect {
    fn from(Area { x, y, width, height }: Area) -> Self {
        Self { x, y, width, height }
    }
}

#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct DisplayInfo {
    pub area: Area,
    pub enabled: u32,
    pub flags: u32,
}

#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub struct Edid {
    pub size: u32,
    pub padding: u32,
    pub edid: [u8; 1024],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Create {
    pub resource: u32,
    pub format: u32,
    pub width: u32,
    pub height: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct SetScanout {
    pub area: Area,
    pub scanout: u32,
    pub resource: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Flush {
    pub area: Area,
    pub resource: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Transfer {
    pub area: Area,
    pub offset: U64,
    pub resource: u32,
}

/// So many of [`MemoryEntry`] follow it.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct AttachBacking {
    pub resource: u32,
    pub entries: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct MemoryEntry {
    pub address: u64,
    pub len: u32,
    pub padding: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Cursor {
    pub scanout: u32,
    pub corner: [i32; 2],
    pub padding: u32,
    pub resource: u32,
}
