//! What a person does at a display, whichever kind it is.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use lacuna_images::recipe::cache_folder;

use crate::{eventually, release_folder};

/// Linux's codes.
pub const ESCAPE: u16 = 1;
pub const ENTER: u16 = 28;
pub const CTRL: u16 = 29;
pub const ALT: u16 = 56;
pub const PANIC_KEY: [u16; 4] = [CTRL, ALT, 42, 14];

/// The background of Lacuna's own dialogs.
pub const PAPER: [u8; 3] = [0xf6, 0xf5, 0xf4];
/// The bar's usual background, and that of the words "Not private" in it.
pub const BAR: [u8; 3] = [0x10; 3];
pub const NOT_PRIVATE: [u8; 3] = [0xd0, 0x20, 0x40];
pub const OFFERING: &str = "Lacuna asks whether to save changes";

#[derive(Clone, Copy)]
pub enum Button {
    Left,
    Right,
}

pub type Size = [usize; 2];

/// Places and sizes are in the display's own pixels.
pub trait Desk {
    /// On this display, and in the test's folder.
    fn command(&self, program: &Path) -> Command;
    /// Of the window's contents.
    fn screenshot(&self) -> Screenshot;
    fn title(&self) -> String;
    fn process(&self) -> u32;
    fn set_key(&mut self, code: u16, pressed: bool);
    fn point(&mut self, place: [usize; 2]);
    fn set_button(&mut self, button: Button, pressed: bool);
    fn resize(&mut self, size: Size);
    fn set_focus(&mut self, has_focus: bool);
    fn ask_to_close(&mut self);

    fn scale(&self) -> usize {
        1
    }

    /// Of Lacuna's own bar, which is the top of the window's contents.
    fn bar_height(&self) -> usize {
        24 * self.scale()
    }

    /// It grows with each channel that the bar names. The buttons do not count, since they are tinted.
    fn ink_in_bar(&self) -> usize {
        let [bar, _] = self.screenshot().split_at(self.bar_height());
        bar.pixels.iter().filter(|it| **it != BAR && **it == [it[0]; 3]).count()
    }

    /// Its home is the test's folder.
    fn lacuna(&self) -> Command {
        let mut lacuna = self.command(&release_folder().join("lacuna"));
        let home = lacuna.get_current_dir().unwrap().to_owned();
        lacuna.env("HOME", home).env("XDG_CACHE_HOME", cache_folder().unwrap().with_file_name(""));
        lacuna
    }

    /// Runs a script in the guest of the user's only session, and returns its output even if it fails.
    #[track_caller]
    fn inside(&self, script: &str) -> String {
        let run = self.lacuna().args(["shell", "--", "sh", "-c", script]).output().unwrap();
        let errors = String::from_utf8_lossy(&run.stderr);
        assert!(
            !errors.contains("sessions are running"),
            "end your other sessions first: {errors}"
        );
        String::from_utf8(run.stdout).unwrap()
    }

    fn sh(&self, script: &str) -> Command {
        let mut shell = self.command("sh".as_ref());
        shell.args(["-ec", &format!("HOME=$PWD; {script}")]);
        shell
    }

    fn click(&mut self, button: Button, place: [usize; 2]) {
        self.point(place);
        [true, false].into_iter().for_each(|pressed| self.set_button(button, pressed));
    }

    /// Lacuna's dialog takes a key only after a pause.
    fn press_until(&mut self, code: u16, is_done: impl Fn(&Self) -> bool)
    where
        Self: Sized,
    {
        eventually("the key has had its effect", || {
            std::thread::sleep(Duration::from_secs(2));
            is_done(self) || {
                self.chord(&[code]);
                false
            }
        });
    }

    fn answer_offer(&mut self, code: u16)
    where
        Self: Sized,
    {
        eventually("it asks about a file", || self.title() == OFFERING);
        self.press_until(code, |desk| desk.title() != OFFERING);
    }

    fn chord(&mut self, codes: &[u16]) {
        codes.iter().for_each(|&code| self.set_key(code, true));
        codes.iter().rev().for_each(|&code| self.set_key(code, false));
    }
}

#[derive(Default, PartialEq)]
pub struct Screenshot {
    pub size: Size,
    pub pixels: Vec<[u8; 3]>,
}

impl Screenshot {
    /// From a command that prints a binary PPM file. It is empty while there is no window.
    pub fn take(command: &mut Command) -> Self {
        let file = command.output().unwrap().stdout;
        let [b"P6", size, b"255", pixels] =
            file.splitn(4, |&byte| byte == b'\n').collect::<Vec<_>>()[..]
        else {
            return Self::default();
        };
        let size: [&str; 2] = str::from_utf8(size).unwrap().split_once(' ').unwrap().into();
        Self { size: size.map(|side| side.parse().unwrap()), pixels: pixels.as_chunks().0.into() }
    }

    /// Leaves it in `target/screenshots/`, for a person to look at.
    pub fn keep(&self, name: &str) {
        let folder = crate::workspace().join("target/screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        let header = format!("P6\n{} {}\n255\n", self.size[0], self.size[1]);
        let file = [header.as_bytes(), self.pixels.as_flattened()].concat();
        std::fs::write(folder.join(name).with_extension("ppm"), file).unwrap();
    }

    /// The rows above that one, and the others.
    pub fn split_at(&self, row: usize) -> [Self; 2] {
        let ([width, height], row) = (self.size, row.min(self.size[1]));
        let (upper, lower) = self.pixels.split_at(row * width);
        [(row, upper), (height - row, lower)]
            .map(|(rows, pixels)| Self { size: [width, rows], pixels: pixels.into() })
    }

    pub fn count(&self, colour: [u8; 3]) -> usize {
        self.pixels.iter().filter(|pixel| **pixel == colour).count()
    }
}

/// Mesa's compiler takes QEMU's usual family for a 32-bit Athlon, and aborts.
pub fn suit_mesa(qemu: &mut Command) {
    qemu.args(["-global", "max-x86_64-cpu.family=15"]);
}

/// A command's output, whether or not it succeeds.
pub fn output(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}
