//! Xvfb, with a window manager.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Process, apart, eventually, native_spawn};

use crate::desk::{Button, Desk, Screenshot, Size, output};

pub const SCREEN: Size = [1000, 700];

pub struct X11 {
    folder: PathBuf,
    pub(crate) display: String,
    programs: Vec<Process<'static>>,
}

impl X11 {
    pub fn start(folder: &Path) -> Self {
        Self::start_with(folder, &[])
    }

    /// `more` are further options of the server's.
    pub fn start_with(folder: &Path, more: &[&str]) -> Self {
        let mut desk = Self::without_manager(folder, SCREEN, more);
        desk.programs.push(native_spawn(&mut desk.sh("HOME=$PWD exec openbox")));
        // Until it has answered a request, it can overlook a new window.
        eventually("the window manager answers", || {
            output(&mut desk.sh("wmctrl -n 1; wmctrl -d")).lines().count() == 1
        });
        desk
    }

    pub fn without_manager(folder: &Path, [width, height]: Size, more: &[&str]) -> Self {
        let screen = format!("{width}x{height}x24");
        let options =
            ["-displayfd", "1", "-nolisten", "tcp", "-noreset", "-r", "-screen", "0", &screen];
        let mut server = native_spawn(apart(folder, "Xvfb").args(options).args(more));
        let display = format!(":{}", server.expect("\n"));
        Self { folder: folder.into(), display, programs: vec![server] }
    }

    /// In the script, `window` prints the ID of Lacuna's newest.
    pub fn sh(&self, script: &str) -> Command {
        let mut shell = apart(&self.folder, "sh");
        let window =
            "window() { wmctrl -lx | grep lacuna.lacuna | cut -d ' ' -f 1 | tail -n 1 | grep .; }";
        shell.env("DISPLAY", &self.display).args(["-ec", &format!("{window}; {script}")]);
        shell
    }

    pub fn run(&self, script: &str) {
        assert!(self.sh(script).status().unwrap().success(), "{script}");
    }
}

impl Desk for X11 {
    fn command(&self, program: &Path) -> Command {
        let mut command = apart(&self.folder, program);
        command.env("DISPLAY", &self.display).env("WINIT_X11_SCALE_FACTOR", "1");
        command
    }

    fn screenshot(&self) -> Screenshot {
        Screenshot::take(&mut self.sh("xwd -silent -id $(window) | xwdtopnm | pamdepth 255"))
    }

    fn title(&self) -> String {
        output(&mut self.sh("xdotool getwindowname $(window)")).trim_end().into()
    }

    fn process(&self) -> u32 {
        output(&mut self.sh("xdotool getwindowpid $(window)")).trim().parse().unwrap()
    }

    /// X11's codes are eight higher, and xdotool would take one below 10 for a digit.
    fn set_key(&mut self, code: u16, pressed: bool) {
        self.run(&format!("xdotool {} {:03}", if pressed { "keydown" } else { "keyup" }, code + 8));
    }

    fn point(&mut self, [x, y]: [usize; 2]) {
        self.run(&format!("xdotool mousemove --window $(window) {x} {y}"));
    }

    fn set_button(&mut self, button: Button, pressed: bool) {
        self.run(&format!(
            "xdotool {} {}",
            if pressed { "mousedown" } else { "mouseup" },
            1 + 2 * button as u8
        ));
    }

    fn resize(&mut self, [width, height]: Size) {
        self.run(&format!("xdotool windowsize $(window) {width} {height}"));
    }

    fn set_focus(&mut self, has_focus: bool) {
        if has_focus {
            self.run("wmctrl -ia $(window)");
        } else {
            self.programs.push(native_spawn(&mut self.sh("exec xlogo -geometry 20x20+0+0")));
            eventually("another window is active", || {
                self.sh("wmctrl -a xlogo").status().unwrap().success()
            });
        }
    }

    fn ask_to_close(&mut self) {
        self.run("wmctrl -ic $(window)");
    }
}
