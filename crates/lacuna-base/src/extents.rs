//! Where a file's bytes lie on its disk.
#![expect(unsafe_code, reason = "FIEMAP has no safe wrapper")]

use std::io;
use std::os::fd::AsFd;

use rustix::ioctl::{Opcode, Updater, ioctl};

/// `struct fiemap_extent`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Extent {
    pub logical: u64,
    pub physical: u64,
    pub length: u64,
    reserved: [u64; 2],
    pub flags: u32,
    more_reserved: [u32; 3],
}

/// `struct fiemap`, with room for its extents.
#[repr(C)]
struct ExtentMap {
    start: u64,
    length: u64,
    flags: u32,
    mapped: u32,
    capacity: u32,
    reserved: u32,
    extents: [Extent; CAPACITY as usize],
}

const CAPACITY: u32 = 256;
const FIEMAP: Opcode = 0xc020_660b;
/// Pending writes get their place, and are compressed, only when they reach the disk.
const SYNC_FIRST: u32 = 1;

/// Shows `is_wanted` the file's extents in order, and returns whether it has accepted one.
pub fn any(file: impl AsFd, mut is_wanted: impl FnMut(&Extent) -> bool) -> io::Result<bool> {
    let mut start = 0;
    loop {
        let mut map = ExtentMap {
            start,
            length: u64::MAX - start,
            flags: SYNC_FIRST,
            mapped: 0,
            capacity: CAPACITY,
            reserved: 0,
            extents: [Extent::default(); _],
        };
        // SAFETY: the structure has the kernel's layout, and room for as many extents as it says.
        unsafe { ioctl(&file, Updater::<FIEMAP, _>::new(&mut map)) }?;
        let found = &map.extents[..map.mapped as usize];
        if found.iter().any(&mut is_wanted) {
            return Ok(true);
        }
        match found.last() {
            Some(last) if map.mapped == map.capacity => start = last.logical + last.length,
            _ => return Ok(false),
        }
    }
}
