//! Under Wayland, software Vulkan keeps each image in a file that this process maps, so a test can search them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use lacuna_protocol::desktop::Size;
use lacuna_testkit::desk::Desk;
use lacuna_testkit::wayland::Wayland;
use rustix::process::{Pid, Signal, kill_process};

use crate::canvas::{Canvas, DialogImage};
use crate::display::{self, DisplayEvent, DisplayHandler, Flow, HostScreen};
use crate::gpu::GpuCanvas;

/// Red and blue are alike, so their order does not matter.
const MARKER: [u8; 4] = [0x5a, 0xc3, 0x5a, 0xff];
const SIZE: Size = Size { width: 64, height: 64 };

fn images_with_marker() -> usize {
    let (maps, memory) =
        (fs::read_to_string("/proc/self/maps").unwrap(), File::open("/proc/self/mem").unwrap());
    let has_marker = |line: &&str| {
        let range: [&str; 2] = line.split(' ').next().unwrap().split_once('-').unwrap().into();
        let [start, end] = range.map(|address| u64::from_str_radix(address, 16).unwrap());
        let mut bytes = vec![0; lacuna_erase::to_usize(end - start)];
        memory.read_exact_at(&mut bytes, start).unwrap();
        bytes.as_chunks().0.contains(&MARKER)
    };
    maps.lines().filter(|line| line.contains("memfd:mesa-shared")).filter(has_marker).count()
}

fn compositor() -> Pid {
    let [folder, name] = ["XDG_RUNTIME_DIR", "WAYLAND_DISPLAY"].map(|it| env::var(it).unwrap());
    let socket = UnixStream::connect(Path::new(&folder).join(name)).unwrap();
    rustix::net::sockopt::socket_peercred(socket).unwrap().pid
}

#[test]
fn scrubbing_reaches_the_images_that_blank_frames_miss() {
    // The display is named in the environment, so a copy of this test does the work.
    if env::var_os("ON_TEST_DISPLAY").is_none() {
        let folder = tempfile::tempdir().unwrap();
        let desk = Wayland::start(folder.path());
        let mut copy = desk.command(&env::current_exe().unwrap());
        copy.args(["--exact", thread::current().name().unwrap()]);
        copy.env("ON_TEST_DISPLAY", "1").env("VK_LOADER_DRIVERS_SELECT", "lvp_*");
        let run = copy.env("MESA_SHADER_CACHE_DISABLE", "true").output().unwrap();
        let report = String::from_utf8_lossy(&run.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let display = display::connect().unwrap();
    // As in a session, this thread reads the connection, so the driver hears at once of each free image.
    let listener = display.clipboard(Box::new(drop)).1.unwrap();
    let listening = thread::spawn(listener.run);
    let mut trial = Trial { is_done: false };
    display.run(&mut trial).unwrap();
    (listener.stop)();
    listening.join().unwrap();
    assert!(trial.is_done);
}

struct Trial {
    is_done: bool,
}

impl DisplayHandler<()> for Trial {
    fn start(&mut self, screen: &dyn HostScreen) -> Result<Flow> {
        draw_and_scrub(GpuCanvas::new(screen.open("", SIZE, None)?)?);
        self.is_done = true;
        Ok(Flow::End)
    }

    fn message(&mut self, _: &dyn HostScreen, (): ()) -> Result<Flow> {
        Ok(Flow::Continue)
    }

    fn event(&mut self, _: DisplayEvent) -> Result<Flow> {
        Ok(Flow::Continue)
    }

    fn stop(&mut self, _: Option<&Result<()>>) {}
}

fn draw_and_scrub(mut canvas: GpuCanvas) {
    canvas.resize(SIZE);

    // A compositor that lags gives no image back, so each frame takes another.
    let pixels = MARKER.repeat(SIZE.whole().bytes() / MARKER.len());
    canvas.set_overlay(Some(&DialogImage { size: SIZE, pixels, is_modal: true }));
    let compositor = compositor();
    kill_process(compositor, Signal::STOP).unwrap();
    let drawn = [(); 4].map(|()| canvas.draw().ok());
    kill_process(compositor, Signal::CONT).unwrap();
    canvas.gpu.wait().unwrap();
    assert_eq!((drawn, images_with_marker()), ([Some(true); 4], 4));

    canvas.set_overlay(None);
    for _ in 0..8 {
        thread::sleep(Duration::from_millis(200));
        canvas.draw().unwrap();
    }
    canvas.gpu.wait().unwrap();
    assert_ne!(images_with_marker(), 0, "the control");

    canvas.scrub().unwrap();
    assert_eq!(images_with_marker(), 0);
}
