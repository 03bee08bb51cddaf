use std::collections::VecDeque;
use std::io::PipeReader;
use std::os::fd::{AsFd, BorrowedFd};

use lacuna_devices::layout::{NETWORK_SLOT, pci_line};
use lacuna_net::bridge::{self, BridgePort};
use lacuna_test_driver::{FREE, Guest};

use super::{Backends, CARD, MAC, get, guest, guest_with, restored, set, set_address};
use crate::asserted;

const ICR: u64 = CARD + 0xc0;
const RECEIVE: u64 = 0x5000;
const TRANSMIT: u64 = 0x6000;
const SENT: u64 = 3 * FREE;
const ROOM: u64 = 4 * FREE;
const STRIP_CRC: u32 = 1 << 26;
const SPLIT: u32 = 1 << 10;

/// Sends each frame back.
struct Wire(VecDeque<Vec<u8>>, PipeReader);

impl BridgePort for Wire {
    fn send(&mut self, frame: &mut [u8]) {
        self.0.push_back(frame.into());
    }

    fn receive(&mut self, room: &mut [u8]) -> Option<usize> {
        let frame = self.0.pop_front()?;
        room[..frame.len()].copy_from_slice(&frame);
        Some(frame.len())
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}

pub fn start(guest: &Guest, control: u32) {
    for index in 0..16 {
        guest.put(RECEIVE + 8 * index, &(ROOM + 0x800 * index).to_le_bytes());
    }
    for (ring, address) in [(0x2800, RECEIVE), (0x3800, TRANSMIT)] {
        set_address(guest, CARD + ring, address);
        set(guest, CARD + ring + 8, 128);
    }
    for (register, value) in [(0xd0, 0x85), (0x100, 2 | control), (0x400, 2), (0x2818, 3)] {
        set(guest, CARD + register, value);
    }
}

fn on_a_wire(control: u32) -> Guest {
    let network = bridge::start(Wire(VecDeque::new(), std::io::pipe().unwrap().0));
    let guest = guest_with(Backends { network, ..Backends::default() });
    start(&guest, control);
    guest
}

fn send(guest: &Guest, frame: &[u8], descriptors: &[[u64; 2]]) {
    guest.put(SENT, frame);
    let tail = get(guest, CARD + 0x3818);
    for (index, words) in (u64::from(tail)..).zip(descriptors) {
        guest.put(TRANSMIT + 16 * index, words.map(u64::to_le_bytes).as_flattened());
    }
    set(guest, CARD + 0x3818, tail + u32::try_from(descriptors.len()).unwrap());
    guest.run_devices();
}

fn send_plain(guest: &Guest, to: [u8; 6], len: u64) {
    send(
        guest,
        &[&to[..], &[7; 1500]].concat(),
        &[[SENT, 10], [SENT + 10, 0x09 << 24 | (len - 10)]],
    );
}

#[test]
fn the_eeprom_sums_right_and_the_phy_is_an_82574s_with_a_link() {
    let guest = guest();
    let words = Vec::from_iter((0..64).map(|index| {
        set(&guest, CARD + 0x14, index << 2 | 1);
        get(&guest, CARD + 0x14) >> 16
    }));
    assert_eq!(
        (words.iter().sum::<u32>() & 0xffff, &words[..3]),
        (0xbaba, &[0x0402, 0x0806, 0x0c0a][..])
    );
    let phy = [1, 2, 3].map(|index| {
        set(&guest, CARD + 0x20, 2 << 26 | 1 << 21 | index << 16);
        get(&guest, CARD + 0x20) & 0x5000_ffff
    });
    assert_eq!(phy, [0x1000_796d, 0x1000_0141, 0x1000_0cb1]);
}

/// FreeBSD and OpenBSD wait for the card to give up the bus, and for the EEPROM after the reset.
#[test]
fn a_reset_gives_what_drivers_poll_for() {
    let guest = guest();
    set(&guest, CARD, 4);
    assert_eq!(get(&guest, CARD + 8) >> 19 & 1, 0);
    set(&guest, CARD, 1 << 26);
    assert_eq!([0, 0x10, 0x1010].map(|it| get(&guest, CARD + it)), [0, 0x300, 1 << 18]);
}

#[test]
fn freebsd_need_not_write_the_eeprom_and_gets_the_phy_and_its_own_interrupt() {
    let guest = guest();
    set(&guest, CARD + 0x14, 0x1b << 2 | 1);
    assert_eq!([get(&guest, CARD + 0x14) >> 23 & 7, get(&guest, CARD + 0x102c)], [4, 2]);
    set(&guest, CARD + 0xf00, 1 << 5);
    assert_eq!(get(&guest, CARD + 0xf00), 1 << 5);
    set(&guest, CARD + 0xc8, 4);
    assert!(!asserted(&guest, pci_line(NETWORK_SLOT)));
    set(&guest, CARD + 0xd0, 4);
    assert!(asserted(&guest, pci_line(NETWORK_SLOT)));
}

/// Intel's shared code, which Windows has too, negotiates first and clears all interrupts afterwards.
#[test]
fn a_new_link_interrupts_once_when_the_driver_listens() {
    let guest = guest();
    set(&guest, CARD + 0x20, 1 << 26 | 1 << 21 | 0x1340);
    get(&guest, ICR);
    for causes in [1 << 31 | 4, 0] {
        [0xd8, 0xd0].into_iter().for_each(|it| set(&guest, CARD + it, 4));
        assert_eq!(get(&guest, ICR), causes);
    }
}

#[test]
fn a_frame_comes_back_padded_in_a_legacy_descriptor_and_a_read_clears_the_interrupt() {
    let guest = on_a_wire(0);
    send_plain(&guest, [2, 0, 0, 0, 0, 0], 20);
    assert_eq!(get(&guest, CARD + 0x2810), 0, "it is for another card");
    send_plain(&guest, MAC, 20);
    assert_eq!((guest.get(TRANSMIT + 60), guest.get(RECEIVE + 8)), ([1], [64, 0, 0, 0, 3]));
    assert_eq!(guest.get(ROOM + 18), [7, 7, 0]);
    let copy = restored(&guest);
    assert!(asserted(&copy, pci_line(NETWORK_SLOT)));
    assert_eq!([get(&copy, ICR), get(&copy, ICR)], [1 << 31 | 0x83, 0]);
    assert!(!asserted(&copy, pci_line(NETWORK_SLOT)));
}

#[test]
fn a_split_descriptor_fills_its_header_buffer_first() {
    let guest = on_a_wire(STRIP_CRC | SPLIT);
    set(&guest, CARD + 0x2170, 0x0401);
    send_plain(&guest, MAC, 1000);
    assert_eq!(
        (guest.get(RECEIVE + 8), guest.get(RECEIVE + 18)),
        ([3, 0, 0, 0, 128, 0], 872_u16.to_le_bytes())
    );
}

#[test]
fn a_large_segment_is_cut_with_right_lengths_and_checksums_and_waits_for_room() {
    let guest = on_a_wire(STRIP_CRC);
    set(&guest, CARD + 0x5008, 1 << 15);
    let ip = [0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
    let tcp = [0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0x50, 0x10, 1, 0, 0, 0, 0, 0];
    let frame = [&MAC[..], &MAC, &[8, 0], &ip, &tcp, &[9; 3500]].concat();
    let context = [
        u64::from_le_bytes([14, 24, 33, 0, 34, 50, 0, 0]),
        1000 << 48 | 54 << 40 | 0x27 << 24 | 3500,
    ];
    send(&guest, &frame, &[context, [SENT, 3 << 40 | 0x2d << 24 | 1 << 20 | 3554]]);
    let length = |index: u64| u16::from_le_bytes(guest.get(RECEIVE + 16 * index + 12));
    assert_eq!([0, 1, 2, 3].map(length), [1054, 1054, 1054, 0]);
    let header: [u8; 20] = guest.get(ROOM + 14);
    let sum: u32 = header.as_chunks().0.iter().map(|it| u32::from(u16::from_be_bytes(*it))).sum();
    assert_eq!((sum % 0xffff, &header[2..4]), (0, &1040_u16.to_be_bytes()[..]));
    set(&guest, CARD + 0x2818, 5);
    guest.run_devices();
    assert_eq!(length(3), 554);
}
