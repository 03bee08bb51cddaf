//! What a person does at a display, whichever kind it is.

use std::process::Command;

/// Linux's codes.
pub const ESCAPE: u16 = 1;
pub const ENTER: u16 = 28;
pub const CTRL: u16 = 29;
pub const ALT: u16 = 56;
pub const PANIC_KEY: [u16; 4] = [CTRL, ALT, 42, 14];

pub type Size = [usize; 2];

/// Places and sizes are in the display's own pixels.
pub trait Desk {
    fn lacuna(&self) -> Command;
    /// Of the window's contents.
    fn screenshot(&self) -> Screenshot;
    fn title(&self) -> String;
    fn process(&self) -> u32;
    fn set_key(&mut self, code: u16, pressed: bool);
    /// With the right button.
    fn click(&mut self, place: [usize; 2]);
    fn resize(&mut self, size: Size);
    fn set_focus(&mut self, has_focus: bool);
    fn ask_to_close(&mut self);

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

    pub fn count(&self, colour: [u8; 3]) -> usize {
        self.pixels.iter().filter(|pixel| **pixel == colour).count()
    }
}

/// A command's output, whether or not it succeeds.
pub fn output(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}
