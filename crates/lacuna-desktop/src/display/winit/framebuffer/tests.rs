use std::rc::Rc;
use std::thread::sleep;
use std::time::Duration;

use lacuna_protocol::desktop::{Rect, Size};
use lacuna_testkit::eventually;
use lacuna_testkit::wayland::Wayland;
use lacuna_testkit::x11::X11;

use crate::display::trial::{Images, in_window, marker};
use crate::display::{DisplayWindow, Pixels};

const IMAGES: Images = Images("lacuna-window");

fn mark(pixels: Pixels) -> Vec<Rect> {
    pixels.bytes[..4].copy_from_slice(&marker().pixels[..4]);
    vec![pixels.size.whole()]
}

fn draw_resize_and_wipe(window: Rc<dyn DisplayWindow>) {
    let mut framebuffer = window.create_framebuffer().unwrap();
    assert!(framebuffer.draw(&mut mark).unwrap());
    IMAGES.keep();
    assert_eq!(IMAGES.with_marker(), 2, "the control");

    let old_size = window.size();
    window.request_size(Size { width: 200, height: 100 });
    eventually("it has another size", || window.size() != old_size);
    eventually("the old buffer is zeroed", || {
        framebuffer.draw(&mut |pixels| vec![pixels.size.whole()]).unwrap();
        IMAGES.with_marker() == 0
    });

    for _ in 0..3 {
        sleep(Duration::from_millis(50));
        framebuffer.draw(&mut mark).unwrap();
    }
    assert_ne!(IMAGES.with_marker(), 0, "the control");
    framebuffer.wipe().unwrap();
    assert_eq!(IMAGES.with_marker(), 0);

    eventually("it draws again", || {
        let mut repaint = |pixels: Pixels| {
            assert_eq!(pixels.age, 0);
            mark(pixels)
        };
        framebuffer.draw(&mut repaint).unwrap()
    });
    IMAGES.keep();
    drop(framebuffer);
    assert_eq!(IMAGES.with_marker(), 0);
}

#[test]
fn a_resize_a_wipe_and_a_drop_zero_the_buffers_under_x11() {
    in_window(X11::start, draw_resize_and_wipe);
}

#[test]
fn a_resize_a_wipe_and_a_drop_zero_the_buffers_under_wayland() {
    in_window(Wayland::start, draw_resize_and_wipe);
}
