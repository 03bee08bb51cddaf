//! Under Wayland, software Vulkan keeps each image in a file that this process maps, so a test can search them.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;
use std::{env, thread};

use lacuna_protocol::desktop::Size;
use lacuna_testkit::eventually;
use lacuna_testkit::wayland::Wayland;
use rustix::process::{Pid, Signal, kill_process};

use crate::canvas::Canvas;
use crate::display::DisplayWindow;
use crate::display::trial::{Images, SIZE, in_window, marker};
use crate::gpu::{GpuCanvas, Software};

const IMAGES: Images = Images("mesa-shared");

fn compositor() -> Pid {
    let [folder, name] = ["XDG_RUNTIME_DIR", "WAYLAND_DISPLAY"].map(|it| env::var(it).unwrap());
    let socket = UnixStream::connect(Path::new(&folder).join(name)).unwrap();
    rustix::net::sockopt::socket_peercred(socket).unwrap().pid
}

fn with_four_marked_images(window: Rc<dyn DisplayWindow>) -> GpuCanvas {
    let mut canvas = GpuCanvas::new(window, Software::Allowed).unwrap();
    canvas.resize(SIZE);
    canvas.set_overlay(Some(&marker()));
    // A compositor that lags gives no image back, so each frame takes another.
    let compositor = compositor();
    kill_process(compositor, Signal::STOP).unwrap();
    let drawn = [(); 4].map(|()| canvas.draw().ok());
    kill_process(compositor, Signal::CONT).unwrap();
    canvas.gpu.wait().unwrap();
    assert_eq!((drawn, IMAGES.with_marker()), ([Some(true); 4], 4));
    canvas
}

#[test]
fn scrubbing_reaches_the_images_that_blank_frames_miss() {
    in_window(Wayland::start, |window| {
        let mut canvas = with_four_marked_images(window);
        canvas.set_overlay(None);
        for _ in 0..8 {
            thread::sleep(Duration::from_millis(200));
            canvas.draw().unwrap();
        }
        canvas.gpu.wait().unwrap();
        assert_ne!(IMAGES.with_marker(), 0, "the control");

        canvas.scrub().unwrap();
        assert_eq!(IMAGES.with_marker(), 0);
    });
}

#[test]
fn a_resize_wipes_the_old_images_and_the_picture_comes_back() {
    in_window(Wayland::start, |window| {
        let mut canvas = with_four_marked_images(window);
        IMAGES.keep();
        assert_eq!(IMAGES.with_marker(), 8, "the control");
        canvas.resize(Size { width: 128, height: 96 });
        assert_eq!(IMAGES.with_marker(), 0);

        eventually("it draws again", || canvas.draw().unwrap());
        canvas.gpu.wait().unwrap();
        assert_eq!(IMAGES.with_marker(), 1);
        canvas.scrub().unwrap();
    });
}
