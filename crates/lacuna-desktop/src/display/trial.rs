//! Runs a test in a window, on a display of the test's own, and searches the images that the display shares.
#![expect(unsafe_code, reason = "maps the images a second time")]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;
use std::{env, thread};

use anyhow::Result;
use lacuna_protocol::desktop::Size;
use lacuna_testkit::desk::Desk;
use rustix::mm::{MremapFlags, mremap};

use super::{DisplayEvent, DisplayHandler, DisplayWindow, Flow, HostScreen};
use crate::canvas::DialogImage;

/// Red and blue are alike, so their order does not matter.
const MARKER: [u8; 4] = [0x5a, 0xc3, 0x5a, 0xff];
pub const SIZE: Size = Size { width: 64, height: 64 };

pub fn marker() -> DialogImage {
    let pixels = MARKER.repeat(SIZE.whole().bytes() / MARKER.len());
    DialogImage { size: SIZE, pixels, is_modal: true }
}

/// The mapped memfds that have this name.
pub struct Images(pub &'static str);

impl Images {
    fn ranges(&self) -> Vec<(usize, usize)> {
        let range = |line: &str| {
            let ends: [&str; 2] = line.split(' ').next().unwrap().split_once('-').unwrap().into();
            let [start, end] = ends.map(|address| usize::from_str_radix(address, 16).unwrap());
            (start, end - start)
        };
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().filter(|line| line.contains(&format!("memfd:{}", self.0))).map(range).collect()
    }

    pub fn with_marker(&self) -> usize {
        let memory = File::open("/proc/self/mem").unwrap();
        let has_marker = |&(start, len): &(usize, usize)| {
            let mut bytes = vec![0; len];
            memory.read_exact_at(&mut bytes, start as u64).unwrap();
            bytes.as_chunks().0.contains(&MARKER)
        };
        self.ranges().into_iter().filter(has_marker).count()
    }

    /// Keeps the present ones in sight after their owner has freed them.
    pub fn keep(&self) {
        for (start, len) in self.ranges() {
            // SAFETY: with an old size of zero, it only adds a mapping of the same pages.
            unsafe { mremap(start as *mut _, 0, len, MremapFlags::MAYMOVE) }.unwrap();
        }
    }
}

/// The display is named in the environment, so a copy of the calling test does the work.
pub fn in_window<D: Desk>(start: fn(&Path) -> D, work: fn(Rc<dyn DisplayWindow>)) {
    if env::var_os("ON_TEST_DISPLAY").is_none() {
        let folder = tempfile::tempdir().unwrap();
        let desk = start(folder.path());
        let mut copy = desk.command(&env::current_exe().unwrap());
        copy.args(["--exact", thread::current().name().unwrap()]);
        copy.env("ON_TEST_DISPLAY", "1").env("VK_LOADER_DRIVERS_SELECT", "lvp_*");
        let run = copy.env("MESA_SHADER_CACHE_DISABLE", "true").output().unwrap();
        let report = String::from_utf8_lossy(&run.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let display = super::connect().unwrap();
    // As in a session, this thread reads a Wayland connection, so a free image is known at once.
    let listener = display.clipboard(Box::new(drop)).1.map(|it| (thread::spawn(it.run), it.stop));
    let mut trial = Trial(Some(work));
    display.run(&mut trial).unwrap();
    if let Some((listening, stop)) = listener {
        stop();
        listening.join().unwrap();
    }
    assert!(trial.0.is_none());
}

struct Trial(Option<fn(Rc<dyn DisplayWindow>)>);

impl DisplayHandler<()> for Trial {
    fn start(&mut self, screen: &dyn HostScreen) -> Result<Flow> {
        self.0.take().unwrap()(screen.open("", SIZE, None)?);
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
