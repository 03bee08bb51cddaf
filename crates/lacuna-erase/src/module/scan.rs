//! The ioctls of the scan module, which `kernel-patches/include/lacuna_scan_uapi.h` describes.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use super::ioctl_with;

pub const NODE: &str = "/dev/lacuna-scan";
pub const MARKERS: usize = 32;

const GET_MARKERS: u64 = 0x8100_e790;
const COUNT: u64 = 0xc118_e791;

/// `struct lacuna_scan_request`.
#[repr(C)]
struct Request {
    start: u64,
    end: u64,
    forms: u64,
    counts: [usize; MARKERS],
}

const _: () = assert!(size_of::<Request>() as u64 == COUNT >> 16 & 0x3fff);

pub fn markers(node: BorrowedFd) -> io::Result<[u64; MARKERS]> {
    let mut values = [0; MARKERS];
    // SAFETY: this is `struct lacuna_scan_markers`.
    unsafe { ioctl_with(node, GET_MARKERS, &mut values) }?;
    Ok(values)
}

/// The copies of each marker at these physical addresses. `forms` has a bit for each form.
pub fn count(node: BorrowedFd, ram: Range<u64>, forms: u64) -> io::Result<[usize; MARKERS]> {
    let mut request = Request { start: ram.start, end: ram.end, forms, counts: [0; MARKERS] };
    // SAFETY: this is the request's structure.
    unsafe { ioctl_with(node, COUNT, &mut request) }?;
    Ok(request.counts)
}
