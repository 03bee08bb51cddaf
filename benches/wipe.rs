//! Wiping and freeing a guest's RAM, beside `memset` and `munmap` of ordinary memory.
#![expect(unsafe_code, reason = "touches raw mappings")]

use std::hint::black_box;

use lacuna_erase::PrivateMemory;
use rustix::thread::disable_transparent_huge_pages;

use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, seconds, work};

const SIZE: usize = 2 << 30;

pub fn run() -> Vec<Row> {
    let rows = [
        work("wiping and freeing 2 GiB", "s").aim(AtMost(1.2)).paper("2.5 s"),
        work("the same, on a host with no huge page to give", "s").aim(AtMost(1.2)),
    ];
    compare(7, rows, || [true, false].map(lacuna), || [plain(), plain()])
}

/// As the monitor does it, unmapping included.
fn lacuna(huge_pages: bool) -> f64 {
    disable_transparent_huge_pages(!huge_pages).unwrap();
    let memory = PrivateMemory::create().unwrap();
    let ram = memory.map_guest_ram(SIZE).unwrap();
    // SAFETY: the mapping has that size, and no other user.
    unsafe { ram.as_ptr().write_bytes(0xa5, SIZE) };
    disable_transparent_huge_pages(false).unwrap();
    seconds(|| {
        std::thread::scope(|scope| {
            scope.spawn(|| memory.wipe_guest_ram().unwrap());
            memory.wipe_guest_ram().unwrap();
        });
        memory.wipe().unwrap();
        drop(memory);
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
