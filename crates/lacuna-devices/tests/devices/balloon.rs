use std::sync::mpsc::channel;

use lacuna_devices::layout::{BALLOON_SLOT, first_bar_address};
use lacuna_devices::virtio::VirtioBalloon;
use lacuna_test_driver::{FREE, Guest, Virtio};

const POISON: u64 = first_bar_address(BALLOON_SLOT) + 0x2000 + 12;

#[test]
fn reported_pages_are_discarded_unless_the_guest_expects_a_pattern_in_them() {
    let (sender, discarded) = channel();
    let balloon =
        Box::new(move |addresses: std::ops::Range<usize>| sender.send(addresses.len()).unwrap());
    let guest = Guest::with_virtio(BALLOON_SLOT, VirtioBalloon::new(balloon));
    let [mut inflate, _, mut report] = Virtio::start_all(&guest, BALLOON_SLOT, [0, 1, 2]);
    let pages = [(FREE, 0x2000, true), (FREE + 0x4000, 0x1000, true)];
    assert_eq!([inflate.call(&guest, &pages), report.call(&guest, &pages)], [Some(0); 2]);
    assert_eq!(discarded.try_iter().collect::<Vec<_>>(), [0x2000, 0x1000]);

    guest.store(POISON, &[0xaa; 4]);
    assert_eq!(report.call(&guest, &pages), Some(0));
    assert_eq!(discarded.try_iter().count(), 0);
}
