//! What the monitor writes to the desktop process.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::time::Duration;

use lacuna_devices::layout::{KEYBOARD_COMMAND_PORT, KEYBOARD_DATA_PORT, TABLET_SLOT};
use lacuna_protocol::desktop::{PointerButton, PointerEvent, Rect, Size, ToMonitor};
use lacuna_test_driver::{FREE, Virtio};

use crate::rig::Showing;

const SIZE: Size = Size { width: 400, height: 300 };

/// Plaintext, or a counter that is used twice, would repeat a block of this picture.
#[test]
fn frames_of_one_colour_never_repeat_a_block() {
    let mut showing = Showing::start(SIZE);
    showing.guest.put(FREE, &vec![0x5a; SIZE.whole().bytes()]);
    let mut blocks = BTreeSet::from([[0x5a; 16]]);
    for _ in 0..3 {
        showing.flush(SIZE.whole());
        showing.take_frame(|_, ciphertext| blocks.extend(ciphertext.as_chunks().0));
    }
    assert_eq!(blocks.len(), 1 + 3 * SIZE.whole().bytes() / 16);
}

#[test]
fn only_what_changed_is_sent_and_then_nothing() {
    let mut showing = Showing::start(SIZE);
    let (changed, mut sent) = (Rect { x: 7, y: 9, width: 30, height: 5 }, Vec::new());
    showing.flush(changed);
    showing.take_frame(|patch, _| sent.push(patch.area));
    assert_eq!(sent, [changed]);
    showing.stream.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    assert_eq!(showing.stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_new_window_gets_a_new_key_and_the_whole_picture_and_nothing_stays_held() {
    const A: u8 = 30;
    let mut showing = Showing::start(SIZE);
    let mut tablet = Virtio::start(&showing.guest, TABLET_SLOT, 0);
    let old_key = showing.keys.pixels.clone();
    showing.send(&ToMonitor::Key { code: A.into(), pressed: true });
    showing.send(&ToMonitor::Pointer(PointerEvent::Button {
        button: PointerButton::Left,
        pressed: true,
    }));
    // It dies in the middle of a frame.
    showing.flush(SIZE.whole());
    showing.stream.read_exact(&mut [0; 100]).unwrap();
    showing.replace_window();

    let mut bytes = 0;
    assert_eq!(showing.take_frame(|_, ciphertext| bytes += ciphertext.len()), SIZE);
    assert_eq!(bytes, SIZE.whole().bytes());
    assert!(showing.keys.pixels != old_key);

    let guest = &showing.guest;
    let is_full = || guest.input::<1>(KEYBOARD_COMMAND_PORT)[0] & 1 != 0;
    let typed = std::iter::from_fn(|| is_full().then(|| guest.input::<1>(KEYBOARD_DATA_PORT)[0]));
    assert_eq!(typed.collect::<Vec<_>>(), [A, 0x80 | A]);
    let next = || tablet.call(guest, &[(FREE, 8, true)]).map(|_| guest.get::<8>(FREE));
    let buttons = std::iter::from_fn(next).filter(|event| event[0] == 1).map(|event| event[4]);
    assert_eq!(buttons.collect::<Vec<_>>(), [1, 0]);
}
