//! What the monitor writes to the desktop process.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lacuna_channel::{MAX_FRAME_BYTES, PixelDecryptor};
use lacuna_desktop::canvas::EncryptedFrame;
use lacuna_devices::layout::{KEYBOARD_COMMAND_PORT, KEYBOARD_DATA_PORT, TABLET_SLOT};
use lacuna_protocol::desktop::{PointerButton, PointerEvent, Rect, Size, ToMonitor};
use lacuna_test_driver::{FREE, Virtio};

use crate::rig::{Showing, new_ring};

const SIZE: Size = Size { width: 400, height: 300 };

/// Of all its patches, which `decryptor` decrypts if there is one.
fn bytes_of(frame: &EncryptedFrame, decryptor: Option<&PixelDecryptor>) -> Vec<u8> {
    let patches = frame.patches().flat_map(|(patch, ciphertext)| {
        let mut bytes = vec![0; patch.area.bytes()];
        ciphertext.copy_to(&mut bytes).unwrap();
        decryptor.inspect(|it| it.decrypt(patch.counter, &mut bytes).unwrap());
        bytes
    });
    patches.collect()
}

fn assert_silent(showing: &mut Showing) {
    showing.stream.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    assert_eq!(showing.stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    showing.stream.set_read_timeout(None).unwrap();
}

/// Plaintext, or a counter that is used twice, would repeat a block of this picture.
#[test]
fn frames_of_one_colour_never_repeat_a_block() {
    for ring in [new_ring(), None] {
        let mut showing = Showing::start(SIZE, ring.as_ref());
        showing.guest.put(FREE, &vec![0x5a; SIZE.whole().bytes()]);
        let mut blocks = BTreeSet::from([[0x5a; 16]]);
        for _ in 0..3 {
            showing.flush(SIZE.whole());
            blocks.extend(showing.take_frame(|frame| bytes_of(frame, None)).as_chunks().0);
        }
        assert_eq!(blocks.len(), 1 + 3 * SIZE.whole().bytes() / 16);
    }
}

#[test]
fn the_ring_holds_no_plaintext_even_while_it_is_written() {
    let ring = new_ring().unwrap();
    let mut showing = Showing::start(SIZE, Some(&ring));
    showing.guest.put(FREE, &vec![0x5a; SIZE.whole().bytes()]);
    let is_done = AtomicBool::new(false);
    let has_plaintext = || {
        let mut bytes = vec![0; 4096];
        [0, MAX_FRAME_BYTES as u64].into_iter().any(|slot| {
            ring.read_exact_at(&mut bytes, slot).unwrap();
            bytes.as_chunks().0.contains(&[0x5a; 16])
        })
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert!(!has_plaintext());
            }
        });
        for _ in 0..30 {
            showing.flush(SIZE.whole());
            showing.take_frame(|_| {});
        }
        is_done.store(true, Ordering::Relaxed);
    });
    ring.write_all_at(&[0x5a; 16], 0).unwrap();
    assert!(has_plaintext(), "the control");
}

#[test]
fn two_frames_are_in_flight_and_a_third_waits_for_the_first_ones_slot() {
    for ring in [new_ring(), None] {
        let mut showing = Showing::start(SIZE, ring.as_ref());
        let decryptor = PixelDecryptor::new(&showing.keys.pixels).unwrap();
        let picture = |grey| vec![grey; SIZE.whole().bytes()];
        let holds = |frame: &_, grey| bytes_of(frame, Some(&decryptor)) == picture(grey);
        let draw = |showing: &mut Showing, grey| {
            showing.guest.put(FREE, &picture(grey));
            showing.flush(SIZE.whole());
        };
        let [first, second] = [1, 2].map(|grey| {
            draw(&mut showing, grey);
            showing.receive_frame()
        });
        draw(&mut showing, 3);
        assert_silent(&mut showing);
        assert!(holds(&first, 1));
        drop(first);
        showing.send(&ToMonitor::Shown);
        assert!(holds(&showing.receive_frame(), 3) && holds(&second, 2));
    }
}

#[test]
fn only_what_changed_is_sent_and_then_nothing() {
    let mut showing = Showing::start(SIZE, new_ring().as_ref());
    let changed = Rect { x: 7, y: 9, width: 30, height: 5 };
    showing.flush(changed);
    let sent = showing.take_frame(|frame| Vec::from_iter(frame.patches().map(|it| it.0.area)));
    assert_eq!(sent, [changed]);
    assert_silent(&mut showing);
}

#[test]
fn a_new_window_gets_a_new_key_and_the_whole_picture_and_nothing_stays_held() {
    const A: u8 = 30;
    let mut showing = Showing::start(SIZE, new_ring().as_ref());
    let mut tablet = Virtio::start(&showing.guest, TABLET_SLOT, 0);
    let old_key = showing.keys.pixels.clone();
    showing.send(&ToMonitor::Key { code: A.into(), pressed: true });
    showing.send(&ToMonitor::Pointer(PointerEvent::Button {
        button: PointerButton::Left,
        pressed: true,
    }));
    // It dies in the middle of a frame.
    let picture = vec![0x5a; SIZE.whole().bytes()];
    showing.guest.put(FREE, &picture);
    showing.flush(SIZE.whole());
    showing.stream.read_exact(&mut [0; 100]).unwrap();
    showing.replace_window(new_ring().as_ref());

    let decryptor = PixelDecryptor::new(&showing.keys.pixels).unwrap();
    assert!(showing.take_frame(|frame| bytes_of(frame, Some(&decryptor))) == picture);
    assert!(showing.keys.pixels != old_key);

    let guest = &showing.guest;
    let is_full = || guest.input::<1>(KEYBOARD_COMMAND_PORT)[0] & 1 != 0;
    let typed = std::iter::from_fn(|| is_full().then(|| guest.input::<1>(KEYBOARD_DATA_PORT)[0]));
    assert_eq!(typed.collect::<Vec<_>>(), [A, 0x80 | A]);
    let next = || tablet.call(guest, &[(FREE, 8, true)]).map(|_| guest.get::<8>(FREE));
    let buttons = std::iter::from_fn(next).filter(|event| event[0] == 1).map(|event| event[4]);
    assert_eq!(buttons.collect::<Vec<_>>(), [1, 0]);
}
