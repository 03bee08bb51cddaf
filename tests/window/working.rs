//! One sitting at the window, from its first picture until it is closed, on each kind of display.

use std::path::Path;
use std::time::Duration;

use lacuna_lab::desk::{
    ALT, BAR, Button, CTRL, Desk, ENTER, ESCAPE, NOT_PRIVATE, Screenshot, Size, output,
};
use lacuna_lab::x11::{self, X11};
use lacuna_lab::{Process, eventually, native_sh, probe_guest};

use crate::{boot_probe, in_turn};
use lacuna_lab::wayland::{self, Wayland};

pub const SMALLER: Size = [808, 502];
const END_BUTTON: [u8; 3] = [0xc0, 0x1c, 0x28];

#[test]
fn a_sitting_under_x11() {
    under_x11("cpu");
}

#[test]
fn a_sitting_under_wayland_with_hidpi() {
    under_wayland("cpu");
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_shaders_serve_a_sitting_under_x11() {
    under_x11("gpu");
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_shaders_serve_a_sitting_under_wayland() {
    under_wayland("gpu");
}

fn under_x11(renderer: &str) {
    in_turn(|folder| {
        let mut desk = X11::start(folder);
        doctor_names(&desk, "The X11 server", renderer);
        let first_size = x11::SCREEN.map(|side| side / 10 * 9);
        let mut sitting = Sitting::begin(folder, &mut desk, renderer, first_size);
        sitting.work();
        for size in [x11::SCREEN, SMALLER] {
            sitting.desk.chord(&[CTRL, ALT, 33]);
            sitting.guest_has(size);
        }
        sitting.picture_arrives(SMALLER);
        // An X server forgets what a hidden window showed.
        let hide_and_show = "id=$(xdotool getactivewindow); xdotool windowminimize --sync $id windowactivate --sync $id";
        assert!(
            sitting
                .desk
                .command("sh".as_ref())
                .args(["-ec", hide_and_show])
                .status()
                .unwrap()
                .success()
        );
        sitting.picture_arrives(SMALLER);
        sitting.close();
    });
}

fn under_wayland(renderer: &str) {
    in_turn(|folder| {
        let mut desk = Wayland::start(folder);
        doctor_names(&desk, "The Wayland compositor (sway)", renderer);
        let mut sitting = Sitting::begin(folder, &mut desk, renderer, wayland::SCREEN);
        sitting.work();
        sitting.close();
    });
}

pub fn doctor_names(desk: &dyn Desk, holder: &str, renderer: &str) {
    let report = output(desk.lacuna().args(["doctor", "--json"]).env("LACUNA_RENDERER", renderer));
    assert!(report.contains(&format!("{holder} gets the finished picture")), "{report}");
    assert_eq!(report.contains("drawn on the processor"), renderer == "cpu", "{report}");
    assert_eq!(report.contains("With software rendering"), report.contains("Vulkan, on llvmpipe"));
}

pub struct Sitting<'a, D> {
    pub desk: &'a mut D,
    guest: Process<'static>,
    pub first_size: Size,
}

impl<'a, D: Desk> Sitting<'a, D> {
    pub fn begin(folder: &Path, desk: &'a mut D, renderer: &str, first_size: Size) -> Self {
        let mut guest = boot_probe(folder, desk.lacuna().env("LACUNA_RENDERER", renderer), &[]);
        guest.ask("modprobe -a evdev virtio_input; cd /sys/class/input");
        for (file, name) in [("keys", "keyboard"), ("pointer", "tablet")] {
            guest.ask(&format!(
                "until grep -qi {name} event*/device/name; do sleep 0.1; done;
                exec 3</dev/input/$(grep -li {name} event*/device/name | cut -d / -f 1); cat <&3 >/tmp/{file} &"
            ));
        }
        Self { desk, guest, first_size }
    }

    pub fn work(&mut self) {
        self.guest_has(self.first_size);
        self.guest.ask("while cat /root/tile; do :; done >/dev/fb0 2>&-");
        self.picture_arrives(self.first_size);
        self.it_comes_to_rest();
        self.keys_arrive_and_none_sticks();
        self.click_arrives([100, 200], self.first_size);

        self.desk.resize(SMALLER);
        self.guest_has(SMALLER);
        self.picture_arrives(SMALLER);
        self.click_arrives([806, 500], SMALLER);
    }

    /// Until it is asked to detect, Linux lists no size above that of its console.
    pub fn guest_has(&mut self, [width, height]: Size) {
        let height = height - self.desk.bar_height();
        eventually("the guest's monitor has the window's size, less the bar", || {
            self.guest.ask("(cd /sys/class/drm/card0-*; echo detect >status; head -n 1 modes)")
                == format!("{width}x{height}")
        });
    }

    /// The guest's frame buffer keeps its first width.
    pub fn picture_arrives(&self, [width, height]: Size) {
        let size = [width, height - self.desk.bar_height()];
        let tile = probe_guest::tile();
        let pixel = |index: usize| {
            let [blue, green, red, _] =
                tile[(index / size[0] * self.first_size[0] + index % size[0]) % tile.len()];
            [red, green, blue]
        };
        let expected = Screenshot { size, pixels: (0..size[0] * size[1]).map(pixel).collect() };
        eventually("the picture is there, pixel for pixel", || {
            let screenshot = self.desk.screenshot();
            self.has_bar(&screenshot) && screenshot.split_at(self.desk.bar_height())[1] == expected
        });
    }

    pub fn has_bar(&self, screenshot: &Screenshot) -> bool {
        let [bar, _] = screenshot.split_at(self.desk.bar_height());
        bar.count(NOT_PRIVATE) > 500 && bar.count(BAR) > bar.pixels.len() / 2
    }

    fn it_comes_to_rest(&self) {
        let process = self.desk.process();
        let switches =
            || native_sh("/proc".as_ref(), &format!("grep ctxt {process}/task/*/status"));
        eventually("no thread of the window's process wakes up", || {
            let before = switches();
            std::thread::sleep(Duration::from_secs(2));
            switches() == before
        });
    }

    /// The codes and values of one type of event, less the repeats of held keys.
    pub fn events(&mut self, file: &str, kind: u16) -> Vec<[u16; 2]> {
        let dump = self.guest.ask(&format!("od -An -v -w24 -tu2 /tmp/{file}"));
        let events = dump
            .lines()
            .map(|line| line.split_whitespace().map(|word| word.parse().unwrap()).collect());
        let wanted =
            events.filter(|words: &Vec<u16>| words[8] == kind && (kind, words[10]) != (1, 2));
        wanted.map(|words| [words[9], words[10]]).collect()
    }

    fn keys_arrive_and_none_sticks(&mut self) {
        // A letter, a keypad key, an arrow and right Alt.
        const TYPED: [u16; 4] = [30, 79, 103, 100];
        eventually("it has the keyboard", || {
            self.desk.title().starts_with("Lacuna has the keyboard")
        });
        TYPED.iter().for_each(|&code| self.desk.chord(&[code]));
        self.desk.set_key(CTRL, true);
        let mut expected: Vec<_> =
            TYPED.iter().chain(&[CTRL]).flat_map(|&code| [[code, 1], [code, 0]]).collect();
        eventually("the keys have come", || self.events("keys", 1) == expected[..9]);

        self.desk.set_focus(false);
        eventually("the held key is released", || self.events("keys", 1) == expected);
        eventually("the title says so", || self.desk.title().starts_with("Lacuna does not have"));
        self.desk.set_key(CTRL, false);
        self.desk.chord(&[48]);
        self.desk.set_focus(true);
        eventually("it has the keyboard", || {
            self.desk.title().starts_with("Lacuna has the keyboard")
        });
        self.desk.chord(&[46]);
        expected.extend([[46, 1], [46, 0]]);
        eventually("only its own keys have come", || self.events("keys", 1) == expected);
    }

    fn click_arrives(&mut self, place: [usize; 2], size: Size) {
        let earlier = self.events("pointer", 1).len();
        let bar = self.desk.bar_height();
        // This one is not for the guest.
        self.desk.click(Button::Left, [20, bar - 2]);
        self.desk.click(Button::Right, place);
        eventually("the click has come", || {
            self.events("pointer", 1)[earlier..] == [[0x111, 1], [0x111, 0]]
        });
        let motions = self.events("pointer", 3);
        let last =
            |axis: u16| usize::from(motions.iter().rfind(|motion| motion[0] == axis).unwrap()[1]);
        assert_eq!([last(0) * size[0] / 0x8000, bar + last(1) * (size[1] - bar) / 0x8000], place);
    }

    pub fn close(mut self) {
        let is_asking = |desk: &dyn Desk| desk.screenshot().count(END_BUTTON) > 5000;
        self.desk.ask_to_close();
        eventually("it asks", || is_asking(self.desk));
        self.desk.chord(&[ESCAPE]);
        eventually("it goes on", || !is_asking(self.desk));
        assert!(!self.events("keys", 1).contains(&[ESCAPE, 1]));

        self.desk.ask_to_close();
        eventually("it asks again", || is_asking(self.desk));
        self.desk.chord(&[ENTER]);
        let finished = self.guest.finish();
        assert_eq!((finished.status, finished.errors.lines().count()), (0, 1), "{finished:#?}");
        eventually("the window is gone", || self.desk.title().is_empty());
    }
}
