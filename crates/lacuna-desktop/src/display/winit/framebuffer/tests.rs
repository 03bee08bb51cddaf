use std::rc::Rc;
use std::thread::sleep;
use std::time::Duration;

use lacuna_protocol::desktop::{Rect, Size};
use lacuna_testkit::eventually;
use lacuna_testkit::wayland::Wayland;
use lacuna_testkit::x11::X11;
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{ConnectionExt, ImageFormat};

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

/// Marks the whole buffer, and names only a part as changed.
fn show_a_part(window: Rc<dyn DisplayWindow>) {
    const PART: Rect = Rect { x: 5, y: 7, width: 30, height: 11 };
    let mut framebuffer = window.create_framebuffer().unwrap();
    let (connection, screen) = x11rb::connect(None).unwrap();
    let (root, marker) = (&connection.setup().roots[screen], &marker().pixels[..4]);
    let marked_on_screen = || {
        let (width, height) = (root.width_in_pixels, root.height_in_pixels);
        let image = connection.get_image(ImageFormat::Z_PIXMAP, root.root, 0, 0, width, height, !0);
        image.unwrap().reply().unwrap().data.chunks(4).filter(|it| it[..3] == marker[..3]).count()
    };
    let mut mark_all = |pixels: Pixels| {
        pixels.bytes.chunks_mut(4).for_each(|pixel| pixel.copy_from_slice(marker));
        vec![PART]
    };
    // A renderer paints a new buffer whole, so an exposure from before it existed does not matter.
    let mut paint_whole = |pixels: Pixels| {
        let whole = pixels.size.whole();
        mark_all(pixels);
        vec![whole]
    };
    framebuffer.draw(&mut paint_whole).unwrap();
    eventually("the window is exposed, and so shown whole", || {
        framebuffer.draw(&mut mark_all).unwrap();
        marked_on_screen() * 4 == window.size().whole().bytes()
    });
    framebuffer.wipe().unwrap();
    assert_eq!(marked_on_screen(), 0);
    framebuffer.draw(&mut mark_all).unwrap();
    assert_eq!(marked_on_screen() * 4, PART.bytes());
}

#[test]
fn the_x_server_gets_only_what_changed_or_was_exposed() {
    in_window(X11::start, show_a_part);
}

#[test]
fn so_does_one_that_shares_no_memory() {
    in_window(|folder| X11::start_with(folder, &["-extension", "MIT-SHM"]), show_a_part);
}
