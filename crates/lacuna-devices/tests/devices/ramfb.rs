use lacuna_devices::layout::{FW_CFG_PORT, GPU_SLOT};
use lacuna_protocol::desktop::{MAX_SIDE, Size};
use lacuna_test_driver::{FREE, Guest, RAM, Virtio};

use crate::gpu::{pixels, rect, screen};
use crate::guest;

const ORDER: u32 = 0x1000;
const DATA: u64 = 0x2000;
const READ: u32 = 0x0a;
const WRITE: u32 = 0x18;
/// It follows the test driver's one file.
const RAMFB: u32 = 0x21;

/// Returns whether it worked.
fn transfer(guest: &Guest, key: u32, kind: u32, len: u32) -> bool {
    let order = [&(key << 16 | kind).to_be_bytes()[..], &len.to_be_bytes(), &DATA.to_be_bytes()];
    guest.put(ORDER.into(), &order.concat());
    guest.output(FW_CFG_PORT + 8, &ORDER.to_be_bytes());
    guest.get(ORDER.into()) == [0; 4]
}

fn set_up(guest: &Guest, address: u64, width: u32, stride: u32) {
    let fields = [u32::from_le_bytes(*b"XR24"), 0, width, 100, stride].map(u32::to_be_bytes);
    guest.put(DATA, &[&address.to_be_bytes(), fields.as_flattened()].concat());
    assert!(transfer(guest, RAMFB, WRITE, 28));
}

#[test]
fn dma_reads_the_directory_and_writes_nothing_but_ramfb() {
    let guest = guest();
    assert!(transfer(&guest, 0x19, READ, 4 + 2 * 64));
    assert_eq!((guest.get(DATA), guest.get(DATA + 76)), ([0, 0, 0, 2], *b"etc/ramfb\0"));
    assert!(!transfer(&guest, 0x20, WRITE, 28) && !transfer(&guest, RAMFB, WRITE, 29));
    assert!(!transfer(&guest, 0x20, READ, u32::MAX));
}

#[test]
fn only_what_differs_from_the_last_look_is_in_a_frame() {
    let guest = guest();
    set_up(&guest, FREE, 200, 1024);
    assert_eq!(screen(&guest).take_frame().unwrap().areas, [rect(0, 0, 200, 100)]);
    assert!(screen(&guest).take_frame().is_none() && screen(&guest).needs_polling());
    for (x, y) in [(7, 2), (9, 5), (199, 99), (201, 50)] {
        guest.put(FREE + 1024 * y + 4 * x, &[1, 2, 3, 4]);
    }
    assert_eq!(screen(&guest).take_frame().unwrap().areas, [rect(7, 2, 3, 4), rect(199, 99, 1, 1)]);
    assert_eq!(pixels(&guest, rect(8, 5, 2, 1)), [0, 0, 0, 0, 1, 2, 3, 4]);
}

#[test]
fn a_buffer_that_is_huge_or_outside_ram_turns_the_screen_off() {
    for (address, width, stride) in
        [(RAM - 100, 200, 0), (FREE, MAX_SIDE + 1, 0), (FREE, 0, 0), (FREE, 1, u32::MAX)]
    {
        let guest = guest();
        set_up(&guest, FREE, 200, 0);
        screen(&guest).take_frame();
        set_up(&guest, address, width, stride);
        assert_eq!(screen(&guest).take_frame().unwrap().size, Size::default());
    }
}

#[test]
fn it_stays_until_the_gpu_shows_something() {
    let guest = guest();
    set_up(&guest, FREE, 200, 0);
    let mut gpu = Virtio::start(&guest, GPU_SLOT, 0);
    gpu.call_gpu(&guest, 0x103, &[0; 6]);
    assert!(screen(&guest).needs_polling());
    gpu.show_picture(&guest, 10, 10);
    assert!(!screen(&guest).needs_polling());
}
