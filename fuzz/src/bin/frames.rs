//! A hostile monitor's frames, through the desktop process's checks and the renderer on the processor.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use arbitrary::Arbitrary;
use lacuna_desktop::canvas::{DialogImage, FrameAssembler};
use lacuna_desktop::cpu::Compositor;
use lacuna_desktop::{PixelFormat, Pixels};
use lacuna_protocol::desktop::{Patch, Plane, Rect, Size};

/// Most numbers must be small, or no frame would pass the checks.
#[derive(Arbitrary, Debug)]
enum Number {
    Tiny(u8),
    Small(u8),
    Any(u32),
}

#[derive(Arbitrary, Debug)]
enum Step {
    Patch { is_cursor: bool, area: [Number; 4], order: [u8; 4] },
    Frame { size: [Number; 2], cursor: Option<[i32; 2]> },
    Dialog { size: [u8; 2], is_modal: bool },
    Pointer(Option<[i32; 2]>),
    Paint { size: [u8; 2], age: u8 },
}

fn value(number: Number) -> u32 {
    match number {
        Number::Tiny(it) => (it % 8).into(),
        Number::Small(it) => it.into(),
        Number::Any(it) => it,
    }
}

fn size_of([width, height]: [u32; 2]) -> Size {
    Size { width, height }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let (mut frames, mut compositor) = (FrameAssembler::new(None).unwrap(), Compositor::default());
    compositor.set_key(&[7; 32].into()).unwrap();
    for step in steps.into_iter().take(100) {
        match step {
            Step::Patch { is_cursor, area, order } => {
                let plane = if is_cursor { Plane::Cursor } else { Plane::Screen };
                let [x, y, width, height] = area.map(value);
                let (area, order) = (Rect { x, y, width, height }, order.map(|it| it % 5));
                let _ =
                    frames.add(Patch { plane, area, order, counter: 0 }, &mut std::io::repeat(1));
            }
            Step::Frame { size, cursor } => {
                if let Ok(frame) = frames.finish(size_of(size.map(value)), cursor) {
                    compositor.update(&frame).unwrap();
                }
            }
            Step::Dialog { size, is_modal } => {
                let size = size_of(size.map(u32::from));
                let pixels = vec![0xff; size.whole().bytes()];
                compositor.set_overlay(Some(&DialogImage { size, pixels, is_modal }));
            }
            Step::Pointer(tip) => compositor.set_pointer(tip, 1),
            Step::Paint { size, age } => {
                let (size, format) = (size_of(size.map(u32::from)), PixelFormat::Xrgb8888);
                let (bytes, stride) =
                    (&mut vec![0; size.whole().bytes()], size.whole().row_bytes());
                let areas = compositor.paint(Pixels { bytes, size, stride, format, age });
                assert!(areas.iter().all(|area| area.is_within(size)));
            }
        }
    }
});
