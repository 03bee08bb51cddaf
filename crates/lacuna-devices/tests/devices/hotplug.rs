use std::time::{Duration, Instant};

use lacuna_devices::layout::{
    ARRIVED_PORT, EJECTED_PORT, GPE_ENABLE_PORT, GPE_STATUS_PORT, HOTPLUG_GPE, LEAVING_PORT,
    SCI_LINE,
};

use crate::{asserted, guest};

const SLOT: u8 = 20;
const ITS_BIT: [u8; 4] = (1_u32 << SLOT).to_le_bytes();

#[test]
fn an_arrival_waits_for_the_event_to_be_enabled_and_is_read_once() {
    let guest = guest();
    guest.board.hotplug().announce_arrival(SLOT);
    assert!(!asserted(&guest, SCI_LINE));
    guest.output(GPE_ENABLE_PORT, &[1 << HOTPLUG_GPE]);
    assert!(asserted(&guest, SCI_LINE));
    guest.output(GPE_STATUS_PORT, &[1 << HOTPLUG_GPE]);
    assert!(!asserted(&guest, SCI_LINE));
    assert_eq!([guest.input(ARRIVED_PORT), guest.input(ARRIVED_PORT)], [ITS_BIT, [0; 4]]);
}

#[test]
fn a_request_for_a_slot_ends_with_its_ejection_or_at_the_deadline() {
    let guest = guest();
    guest.board.hotplug().ask_for(&[SLOT], Instant::now());
    assert_eq!(guest.input(LEAVING_PORT), ITS_BIT);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            guest.board.hotplug().ask_for(&[SLOT], Instant::now() + Duration::from_hours(1))
        });
        while guest.input(LEAVING_PORT) != ITS_BIT {
            std::thread::yield_now();
        }
        guest.output(EJECTED_PORT, &ITS_BIT);
    });
}
