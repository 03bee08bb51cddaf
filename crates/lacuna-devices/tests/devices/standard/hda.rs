use lacuna_test_driver::{FREE, Guest};

use super::{Backends, HDA, get, guest, guest_with, restored, set, set_address};
use crate::sound::Host;

const CORB: u64 = 0x7000;
const RIRB: u64 = 0x8000;
const LIST: u64 = 0x9000;
const POSITIONS: u64 = 0xa000;
const SAMPLES: u64 = 5 * FREE;
const OUTPUT: u64 = HDA + 0x100;

fn verb(guest: &Guest, node: u32, verb: u32) -> u32 {
    let next = guest.load::<1>(HDA + 0x48)[0].wrapping_add(1);
    guest.put(CORB + 4 * u64::from(next), &(node << 20 | verb).to_le_bytes());
    guest.store(HDA + 0x48, &[next, 0]);
    assert_eq!(guest.load(HDA + 0x58), [next]);
    u32::from_le_bytes(guest.get(RIRB + 8 * u64::from(next)))
}

/// Plays two buffers of 256 bytes in a ring, of which the first interrupts.
pub fn start(guest: &Guest) {
    set(guest, HDA + 8, 1);
    for (register, address) in [(0x40, CORB), (0x50, RIRB), (0x70, POSITIONS | 1), (0x118, LIST)] {
        set_address(guest, HDA + register, address);
    }
    [0x4c, 0x5c].into_iter().for_each(|it| guest.store(HDA + it, &[2]));
    verb(guest, 2, 0x7_0650);
    guest.put(SAMPLES, &[[1; 256], [2; 256]].concat());
    guest.put(
        LIST,
        [SAMPLES, 1 << 32 | 256, SAMPLES + 256, 256].map(u64::to_le_bytes).as_flattened(),
    );
    for (address, value) in
        [(HDA + 0x20, 1 << 31 | 1 << 4), (OUTPUT + 8, 512), (OUTPUT + 12, 1), (OUTPUT, 5 << 20 | 6)]
    {
        set(guest, address, value);
    }
}

#[test]
fn a_generic_driver_finds_a_path_from_each_pin_to_its_converter() {
    let guest = guest();
    start(&guest);
    assert_eq!(guest.load(HDA + 0x0e), [1]);
    assert_eq!([0, 1].map(|node| verb(&guest, node, 0xf_0004)), [0x1_0001, 0x2_0004]);
    assert_eq!([2, 3, 4, 5].map(|node| verb(&guest, node, 0xf_0009) >> 20), [0, 4, 1, 4]);
    assert_eq!([3, 4].map(|node| verb(&guest, node, 0xf_0200)), [2, 5]);
    set(&guest, HDA + 0x60, 2 << 20 | 0xf_0600);
    guest.store(HDA + 0x68, &[1, 0]);
    assert_eq!([0x64, 0x68].map(|it| get(&guest, HDA + it)), [0x50, 2]);
}

/// FreeBSD and Windows wait for each reset bit to read back as set, and then as clear.
#[test]
fn the_bits_that_reset_the_corb_and_a_stream_read_back() {
    let guest = guest();
    start(&guest);
    for (address, bit) in [(HDA + 0x4b, 0x80), (OUTPUT, 1)] {
        for value in [bit, 0] {
            guest.store(address, &[value]);
            assert_eq!(guest.load(address), [value]);
        }
    }
}

/// ReactOS clears the codec's bit before a reset, and collects responses in their interrupt. FreeBSD polls its bit.
#[test]
fn a_reset_shows_the_codec_again_and_each_response_interrupts_as_the_rings_wrap() {
    let guest = guest();
    set(&guest, HDA + 8, 1);
    guest.store(HDA + 0x0e, &[1]);
    set(&guest, HDA + 8, 0);
    start(&guest);
    assert_eq!(guest.load(HDA + 0x0e), [1]);
    guest.store(HDA + 0x5c, &[3]);
    for _ in 0..260 {
        assert_eq!((verb(&guest, 0, 0xf_0004), get(&guest, HDA + 0x24) >> 30), (0x1_0001, 3));
        guest.store(HDA + 0x5d, &[1]);
        assert_eq!(guest.load(HDA + 0x5c), [3, 0]);
    }
}

#[test]
fn samples_play_in_order_and_wait_while_the_guest_has_not_taken_an_interrupt() {
    let speaker = Host::default();
    let guest = guest_with(Backends { sound: Box::new(speaker.clone()), ..Backends::default() });
    start(&guest);
    (0..9).for_each(|_| guest.run_devices());
    assert_eq!((speaker.played(), get(&guest, HDA + 0x24)), (vec![1; 256], 1 << 31 | 1 << 4));
    assert_eq!(
        [get(&restored(&guest), OUTPUT + 4), u32::from_le_bytes(guest.get(POSITIONS + 32))],
        [256; 2]
    );
    guest.store(OUTPUT + 3, &[4]);
    (0..9).for_each(|_| guest.run_devices());
    assert_eq!(speaker.played(), [[1; 256], [2; 256], [1; 256]].concat());
}
