//! The lab's own screen and PS/2 keyboard, for `--display direct`. Both are driven from outside, so a test puts
//! nothing of them into the host that is searched.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::residue::{Copies, marker, search};
use crate::{Lab, Process, eventually, machine_control, must};

/// Starts the desktop, in a lab with systemd, [`DESKTOP_MODULES`] and [`add_virtio_gpu`].
pub const START_DESKTOP: &str = include_str!("seat.sh");
pub const DESKTOP_MODULES: &str = "virtio-gpu evdev psmouse uinput";
/// The colour of that desktop's background, and its terminal.
pub const WALLPAPER: [u8; 3] = [0x20, 0x60, 0xa0];
pub const DESKTOP_TERMINAL: &str = "tty2";

/// Shows a red text console, which a screenshot can tell from a black screen.
pub const START_CONSOLE: &str = r"/emulated/busybox modprobe -a virtio-gpu evdev psmouse
    chvt 1; printf '\033[41m\033[2J' >/dev/tty1";
const RED: [u8; 3] = [0xaa, 0, 0];

/// Stops a session's processes first, so that none sees another die.
pub const KILL_ALL: &str =
    "warden=$(ps -o ppid= -p $(pgrep -x lacuna-monitor)); all=\"$warden $(pgrep ^lacuna-)\"
    kill -STOP $all; kill -KILL $all; for it in $all; do tail --pid $it -s 0.1 -f /dev/null; done";

const LONGEST_WAIT: Duration = Duration::from_mins(3);

/// Loads those of Lacuna's modules that the direct display uses.
pub const LOAD_MODULES: &str = "[ -e /dev/lacuna ] || load-modules
    for module in $STATE/lacuna/lacuna_display.ko $STATE/lacuna/lacuna_input.ko; do
        [ -d /sys/module/$(basename $module .ko) ] || /emulated/busybox insmod $module
    done";

/// For [`Plan::equip`](crate::Plan::equip). Its second connector has no screen.
pub fn add_virtio_gpu(qemu: &mut Command, state: &Path) {
    machine_control::add(qemu, state);
    qemu.args(["-device", "virtio-gpu-pci,id=screen,max_outputs=2,xres=1024,yres=768"]);
}

pub struct Screenshot {
    pub width: usize,
    pub pixels: Vec<[u8; 3]>,
}

impl Screenshot {
    /// It stays in the lab's folder, as `NAME.ppm`.
    pub fn take(lab: &Lab, name: &str) -> Self {
        Self::of_head(lab, name, 0)
    }

    pub fn of_head(lab: &Lab, name: &str, head: u8) -> Self {
        let path = lab.state().with_file_name(format!("{name}.ppm"));
        let request = json!({ "filename": path, "device": "screen", "head": head });
        must(lacuna_verify::machine_control::ask(&lab.0, "screendump", request));
        let file = fs::read(path).unwrap();
        let lines: Vec<_> = file.splitn(4, |byte| *byte == b'\n').collect();
        let width = str::from_utf8(lines[1]).unwrap().split(' ').next().unwrap().parse().unwrap();
        Self { width, pixels: lines[3].as_chunks().0.into() }
    }

    /// Takes them until one is as wanted.
    #[track_caller]
    pub fn once(lab: &Lab, name: &str, is_wanted: impl Fn(&Self) -> bool) -> Self {
        let (mut last, start) = (None, Instant::now());
        eventually(&format!("the screen shows {name}"), || {
            assert!(start.elapsed() < LONGEST_WAIT, "the screen does not show {name}");
            is_wanted(last.insert(Self::take(lab, name)))
        });
        last.unwrap()
    }

    /// What part of it has this colour.
    pub fn share_of(&self, colour: [u8; 3]) -> f64 {
        self.pixels.iter().filter(|it| **it == colour).count() as f64 / self.pixels.len() as f64
    }

    pub fn shows_desktop(&self) -> bool {
        self.share_of(WALLPAPER) > 0.8
    }

    pub fn shows_console(&self) -> bool {
        self.share_of(RED) > 0.8
    }

    /// Whether much of it is a picture that was filled with the seed's marker.
    pub fn shows_marker(&self, seed: &str) -> bool {
        let wanted: Vec<_> =
            marker(seed).as_chunks().0.iter().map(|&[b, g, r, _]| [r, g, b]).collect();
        self.pixels.windows(wanted.len()).filter(|run| *run == wanted).count() > 10_000
    }
}

/// Eight pixels of such a picture as the guest has them, and as they are shown.
pub fn pixel_forms(seed: &str) -> [Vec<u8>; 2] {
    let guests = marker(seed).repeat(2);
    let shown = guests.as_chunks().0.iter().flat_map(|&[b, g, r, _]| [b, g, r, 0xff]).collect();
    [guests, shown]
}

pub fn search_pixels(lab: &Lab, seed: &str) -> [Copies; 2] {
    search(lab, pixel_forms(seed).each_ref().map(Vec::as_slice))
}

/// In the US layout.
pub fn type_text(lab: &Lab, text: &str) {
    for letter in text.chars() {
        let other = match letter {
            ' ' => "spc",
            '\n' => "ret",
            '.' => "dot",
            '/' => "slash",
            '-' => "minus",
            ':' => "shift+semicolon",
            '<' => "shift+comma",
            '>' => "shift+dot",
            _ => &letter.to_string(),
        };
        crate::input::tap(lab, other);
    }
}

pub fn active_terminal(lab: &Lab) -> String {
    lab.sh("cat /sys/class/tty/tty0/active")
}

pub fn wait_for_terminal(lab: &Lab, terminal: &str) {
    lab.sh(&format!(
        "timeout 120 sh -c 'until grep -qx {terminal} /sys/class/tty/tty0/active; do sleep 0.1; done'"
    ));
}

/// Answers pkexec's question, in a command of `on-desktop`.
pub fn give_password(command: &mut Process) {
    answer_prompt(command, "Password: ");
}

pub fn give_password_to_sudo(command: &mut Process) {
    answer_prompt(command, "password for tester: ");
}

fn answer_prompt(command: &mut Process, prompt: &str) {
    command.expect(prompt);
    // It discards what comes before it has turned the echo off.
    std::thread::sleep(Duration::from_secs(2));
    command.send("secret\n");
}
