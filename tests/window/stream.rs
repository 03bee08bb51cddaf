//! What the monitor writes to the desktop process.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::time::Duration;

use lacuna_devices::driver::FREE;
use lacuna_protocol::desktop::{Rect, Size};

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
