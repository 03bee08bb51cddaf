//! Wiping and freeing a guest's RAM, beside `memset` and `munmap` of ordinary memory.
#![expect(unsafe_code, reason = "touches raw mappings")]

use std::hint::black_box;
use std::io;

use lacuna_erase::{Mapping, PrivateMemory};

use crate::{compare, seconds};

const SIZE: usize = 2 << 30;

pub fn run() {
    compare(["wiping 2 GiB"], "s", || [lacuna(PrivateMemory::map_guest_ram)], || [plain()]);
    compare(
        ["the same, on a host with no huge page to give"],
        "s",
        || [lacuna(PrivateMemory::map)],
        || [plain()],
    );
}

/// As in the monitor, the memory is still mapped when it is wiped.
fn lacuna(map: fn(&PrivateMemory, usize) -> io::Result<Mapping>) -> f64 {
    let memory = PrivateMemory::create().unwrap();
    let ram = map(&memory, SIZE).unwrap();
    // SAFETY: the mapping has that size, and no other user.
    unsafe { ram.as_ptr().write_bytes(0xa5, SIZE) };
    seconds(|| {
        memory.wipe().unwrap();
        drop(ram);
    })
}

/// At this size glibc maps and unmaps the block itself.
fn plain() -> f64 {
    let mut ram = black_box(vec![0xa5_u8; SIZE]);
    seconds(|| {
        ram.fill(0);
        drop(black_box(ram));
    })
}
