use lacuna_devices::Seat;
use lacuna_devices::layout::{
    KEYBOARD_COMMAND_PORT, KEYBOARD_DATA_PORT, KEYBOARD_LINE, TABLET_SLOT, TOUCHPAD_SLOT,
};
use lacuna_protocol::desktop::{Contact, PointerButton, PointerEvent};
use lacuna_test_driver::{FREE, Guest, Virtio};

use crate::{asserted, guest};

const A: u16 = 30;
const UP: u16 = 103;

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn seat(guest: &Guest) -> &Seat {
    guest.board.seat().unwrap()
}

fn drain(guest: &Guest) -> Vec<u8> {
    let is_full = || guest.input::<1>(KEYBOARD_COMMAND_PORT)[0] & 1 != 0;
    std::iter::from_fn(|| is_full().then(|| guest.input::<1>(KEYBOARD_DATA_PORT)[0])).collect()
}

fn set_mode(guest: &Guest, mode: u8) {
    guest.output(KEYBOARD_COMMAND_PORT, &[0x60]);
    guest.output(KEYBOARD_DATA_PORT, &[mode]);
}

fn tap(guest: &Guest, code: u16) {
    [true, false].into_iter().for_each(|pressed| seat(guest).key(code, pressed));
}

#[test]
fn keys_come_in_set_1_when_translated_and_otherwise_in_set_2() {
    let guest = guest();
    for (mode, bytes) in
        [(0x41, &b"\x1e\x9e\xe0\x48\xe0\xc8"[..]), (0x01, b"\x1c\xf0\x1c\xe0\x75\xe0\xf0\x75")]
    {
        set_mode(&guest, mode);
        [A, UP, 0x2ff].into_iter().for_each(|code| tap(&guest, code));
        assert!(asserted(&guest, KEYBOARD_LINE));
        assert_eq!(drain(&guest), bytes);
        assert!(!asserted(&guest, KEYBOARD_LINE));
    }
}

#[test]
fn the_controller_and_the_keyboard_pass_a_firmwares_tests() {
    let guest = guest();
    guest.output(KEYBOARD_COMMAND_PORT, &[0xaa]);
    assert_eq!(drain(&guest), [0x55]);
    for (command, reply) in [
        (0xff, &[0xfa, 0xaa][..]),
        (0xf2, &[0xfa, 0xab, 0x41]),
        (0xed, &[0xfa]),
        (0xff, &[0xfa]),
        (0x01, &[0xfe]),
    ] {
        guest.output(KEYBOARD_DATA_PORT, &[command]);
        assert_eq!(drain(&guest), reply);
    }
}

#[test]
fn keys_wait_while_the_port_is_off_and_a_full_buffer_loses_no_release() {
    let guest = guest();
    guest.output(KEYBOARD_COMMAND_PORT, &[0xad]);
    (0..100_000).for_each(|_| seat(&guest).key(A, true));
    seat(&guest).key(A, false);
    assert_eq!(drain(&guest), []);
    guest.output(KEYBOARD_COMMAND_PORT, &[0xae]);
    let bytes = drain(&guest);
    assert_eq!((bytes.len(), bytes.last()), (4097, Some(&0x9e)));
}

#[test]
fn a_board_without_a_window_has_no_keyboard() {
    assert_eq!(Guest::new(|_| Ok(())).input(KEYBOARD_COMMAND_PORT), [0xff]);
}

#[test]
fn the_tablet_gives_the_last_move_before_each_click_and_then_waits() {
    let guest = guest();
    let mut driver = Virtio::start(&guest, TABLET_SLOT, 0);
    guest.store(driver.config, &[0x12, 1]);
    assert_eq!(
        (guest.load(driver.config + 2), guest.load(driver.config + 12)),
        ([20], [0xff, 0x7f])
    );
    for motion in [
        PointerEvent::Move { x: 1, y: 2 },
        PointerEvent::Move { x: 3, y: 4 },
        PointerEvent::Button { button: PointerButton::Right, pressed: true },
        PointerEvent::Scroll { right: 0, up: -1 },
    ] {
        seat(&guest).point(motion);
    }
    let next = || driver.call(&guest, &[(FREE, 8, true)]).map(|_| guest.get::<8>(FREE));
    let events: Vec<_> =
        std::iter::from_fn(next).map(|event| (event[0], [event[2], event[3]], event[4])).collect();
    let report = (0, [0, 0], 0);
    assert_eq!(
        events,
        [
            (3, [0, 0], 3),
            (3, [1, 0], 4),
            report,
            (1, [0x11, 1], 1),
            report,
            (2, [8, 0], 0xff),
            report
        ]
    );

    seat(&guest).point(PointerEvent::Move { x: 5, y: 6 });
    guest.run_devices();
    assert_eq!(driver.used(&guest), Some(8));
}

#[test]
fn the_touchpad_gives_contacts_only_to_a_running_driver_and_forgets_them_at_a_reset() {
    let guest =
        Guest::new(|board| board.plug_seat(Box::new(|| {})).and_then(|()| board.plug_touchpad()));
    let touch = |x| {
        let contact = Some(Contact { finger: 7, x, y: 9, is_palm: false });
        seat(&guest).touch([None, contact, None, None, None]);
    };
    touch(1);
    assert!(!seat(&guest).reads_touchpad());
    Virtio::start(&guest, TOUCHPAD_SLOT, 0);
    touch(2);
    let mut driver = Virtio::start(&guest, TOUCHPAD_SLOT, 0);
    assert!(seat(&guest).reads_touchpad());
    touch(3);
    let next = || driver.call(&guest, &[(FREE, 8, true)]).map(|_| guest.get::<8>(FREE));
    let decode = |[kind, _, c0, c1, value @ ..]: [u8; 8]| {
        (kind, u16::from_le_bytes([c0, c1]), i32::from_le_bytes(value))
    };
    let events: Vec<_> = std::iter::from_fn(next).map(decode).collect();
    let finger = [(3, 0x2f, 1), (3, 0x39, 0x107), (3, 0x37, 0), (3, 0x35, 3), (3, 0x36, 9)];
    assert_eq!((&events[..2], &events[2..7]), (&[(3, 0x2f, 0), (3, 0x39, -1)][..], &finger[..]));
    assert_eq!(events[13..16], [(1, 0x14a, 1), (1, 0x145, 1), (1, 0x14d, 0)]);
    assert_eq!(events[19..], [(3, 0, 3), (3, 1, 9), (0, 0, 0)]);
}
