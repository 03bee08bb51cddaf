use std::collections::VecDeque;
use std::io::PipeReader;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use lacuna_devices::layout::NETWORK_SLOT;
use lacuna_net::{GuestOffloads, NetworkBackend, Offload};
use lacuna_test_driver::{FREE, Guest, RING_SIZE, Virtio};

use crate::guest;

const MAC: [u8; 6] = [2, 4, 6, 8, 10, 12];
const ROOM: u64 = 2 * FREE;
const GUEST_CHECKSUMS: u32 = 1 << 1;
const GUEST_IPV6_SEGMENTS: u32 = 1 << 8;

/// Sends each frame back, with what the driver can take in its first three bytes.
struct Mirror {
    abilities: GuestOffloads,
    waiting: VecDeque<(Vec<u8>, Offload)>,
    shown: Vec<u8>,
    source: PipeReader,
}

impl NetworkBackend for Mirror {
    fn restart(&mut self, abilities: GuestOffloads) {
        (self.abilities, self.waiting) = (abilities, VecDeque::new());
    }

    fn transmit(&mut self, frame: &mut [u8], offload: Offload, _: Instant) {
        let GuestOffloads { checksums, ipv4_segments, ipv6_segments } = self.abilities;
        for (byte, is_able) in frame.iter_mut().zip([checksums, ipv4_segments, ipv6_segments]) {
            *byte = is_able.into();
        }
        self.waiting.push_back((frame.into(), offload));
    }

    fn service(&mut self, _: Instant) -> Option<Instant> {
        None
    }

    fn receive(&mut self) -> Option<(&[u8], Offload)> {
        let offload;
        (self.shown, offload) = self.waiting.pop_front()?;
        Some((&self.shown, offload))
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
pub fn mirror() -> (Box<dyn NetworkBackend>, [u8; 6]) {
    let (abilities, waiting, shown) = Default::default();
    (Box::new(Mirror { abilities, waiting, shown, source: std::io::pipe().unwrap().0 }), MAC)
}

fn start(guest: &Guest, features: u32) -> [Virtio; 2] {
    Virtio::start_with(guest, NETWORK_SLOT, [0, 1], features)
}

fn send(guest: &Guest, transmit: &mut Virtio, len: u32) {
    assert_eq!(transmit.call(guest, &[(FREE, 12, false), (FREE + 12, len, false)]), Some(0));
    guest.run_devices();
}

#[test]
fn the_card_has_its_address_and_a_buffer_waits_for_a_frame() {
    let guest = guest();
    let [mut receive, mut transmit] = start(&guest, GUEST_CHECKSUMS | GUEST_IPV6_SEGMENTS);
    assert_eq!(MAC, std::array::from_fn(|at| guest.load::<1>(receive.config + at as u64)[0]));
    assert_eq!(receive.call(&guest, &[(ROOM, 5, true), (ROOM + 5, 2000, true)]), None);
    guest.put(FREE + 12, &[7; 60]);
    send(&guest, &mut transmit, 60);
    assert_eq!(receive.used(&guest), Some(72));
    assert_eq!(guest.get(ROOM + 10), [1, 0, 1, 0, 1, 7]);
}

#[test]
fn offloads_cross_in_both_directions() {
    let guest = guest();
    let [mut receive, mut transmit] = start(&guest, 0);
    for (kind, ether_type) in [(1, [0x08, 0]), (4, [0x86, 0xdd])] {
        let header = [1, kind, 0, 0, 0xa8, 5, 34, 0, 16, 0, 1, 0];
        guest.put(FREE, &[&header[..], &[0; 12], &ether_type].concat());
        send(&guest, &mut transmit, 65_000);
        assert_eq!(receive.call(&guest, &[(ROOM, 66_000, true)]), Some(65_012));
        assert_eq!(guest.get(ROOM), header);
    }
}

#[test]
fn a_frame_that_does_not_fit_is_dropped_and_the_next_arrives() {
    let guest = guest();
    let [mut receive, mut transmit] = start(&guest, 0);
    for len in [1 << 20, 1500, 60] {
        send(&guest, &mut transmit, len);
    }
    assert_eq!([(); 2].map(|()| receive.call(&guest, &[(ROOM, 100, true)])), [Some(0), Some(72)]);
}

#[test]
fn with_mergeable_buffers_a_frame_waits_until_enough_are_there_and_arrives_in_them_at_once() {
    const MERGES: u32 = 1 << 15;
    let guest = guest();
    let [mut receive, mut transmit] = start(&guest, MERGES);
    guest.put(FREE + 12, &Vec::from_iter(0..250));
    for len in [250, 60] {
        send(&guest, &mut transmit, len);
    }
    for start in [0, 1000, 2000, 3000] {
        assert_eq!(receive.all_used(&guest).len(), if start < 3000 { 0 } else { 3 });
        receive.add_buffer(&guest, (ROOM + start, 100));
    }
    assert_eq!(receive.all_used(&guest), [[0, 100], [1, 100], [2, 62], [3, 72]]);
    assert_eq!([10, 1000, 2061, 3010].map(|at| guest.get(ROOM + at)), [[3], [88], [249], [1]]);
}

#[test]
fn a_new_driver_gets_no_frame_of_the_last() {
    let guest = guest();
    send(&guest, &mut start(&guest, 0)[1], 60);
    assert_eq!(start(&guest, 0)[0].call(&guest, &[(ROOM, 2000, true)]), None);
}

#[test]
fn a_driver_that_counts_events_is_asked_for_more_buffers_and_hears_of_a_merged_frame() {
    const MERGES_AND_COUNTS: u32 = 1 << 15 | 1 << 29;
    let guest = guest();
    let [mut receive, mut transmit] = start(&guest, MERGES_AND_COUNTS);
    // This driver wants no interrupt for what it sends.
    guest.put(transmit.rings + 0x1004 + 2 * u64::from(RING_SIZE), &[99, 0]);
    send(&guest, &mut transmit, 250);
    let avail_event = receive.rings + 0x2004 + 8 * u64::from(RING_SIZE);
    for count in 1..=2 {
        receive.add_buffer(&guest, (ROOM, 100));
        assert_eq!((guest.get(avail_event), guest.load(receive.isr)), ([count, 0], [0]));
    }
    receive.add_buffer(&guest, (ROOM, 100));
    assert_eq!((receive.all_used(&guest).len(), guest.load(receive.isr)), (3, [1]));
}
