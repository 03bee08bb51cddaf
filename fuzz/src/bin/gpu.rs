//! virtio-gpu, in a window that changes its size.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use arbitrary::Arbitrary;
use lacuna_devices::layout::GPU_SLOT;
use lacuna_fuzz::machine::look_at_the_screen;
use lacuna_fuzz::virtio::{Step, Word, abuse_with};
use lacuna_protocol::desktop::{DisplayMode, Size};
use lacuna_test_driver::{Guest, Virtio};

#[derive(Arbitrary, Debug)]
enum Own {
    Command { is_for_cursor: bool, code: u8, body: [Word; 10] },
    Resize([u16; 3]),
}

fn take(guest: &Guest, drivers: &mut [Virtio], step: Option<Own>) {
    match step {
        Some(Own::Command { is_for_cursor, code, body }) => {
            let code = if is_for_cursor { 0x300 } else { 0x100 } + u32::from(code % 16);
            let words = [&[code, 0, 0, 0, 0, 0][..], &body.map(Word::value)].concat();
            drivers[usize::from(is_for_cursor)].command::<300>(guest, &words);
        }
        Some(Own::Resize([width, height, dots_per_inch])) => {
            let size = Size { width: width.into(), height: height.into() };
            guest.board.seat().unwrap().resize(DisplayMode { size, dots_per_inch });
        }
        None => {}
    }
    look_at_the_screen(guest);
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<Own>>| {
    let guest = Guest::new(|board| board.plug_seat(Box::new(|| {})));
    abuse_with(guest, GPU_SLOT, steps, |guest, driver| driver.show_picture(guest, 64, 64), take);
});
