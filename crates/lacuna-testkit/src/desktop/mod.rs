//! GNOME Shell or KWin as the Wayland compositor, with buses of its own. It is nested in an Xvfb, which is its screen,
//! its keyboard and its mouse, so the test's keys pass the desktop's own shortcuts first.

mod packages;
mod scripting;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::packages::{packages, with_packages};
use crate::desk::{ALT, Button, Desk, Screenshot, Size, output};
use crate::x11::X11;
use crate::{Process, eventually, native_spawn, workspace};

const SOCKET: &str = "wayland-1";
const F4: u16 = 62;
const LACUNA: &str = "lacuna";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gnome,
    Kde,
}

/// The fields are dropped in this order.
pub struct Desktop {
    pub kind: Kind,
    folder: PathBuf,
    scale: usize,
    /// The newest comes first.
    programs: Vec<Process<'static>>,
    screen: X11,
}

impl Desktop {
    pub fn start(folder: &Path, kind: Kind, size: Size, scale: usize) -> Self {
        let screen = X11::without_manager(folder, size, &[]);
        let mut desk = Self { kind, folder: folder.into(), scale, programs: Vec::new(), screen };
        // GNOME Shell needs a system bus, but nothing on it.
        for bus in ["system-bus", "bus"] {
            desk.spawn(&format!(
                "exec dbus-daemon --session --nofork --address=unix:path=$PWD/{bus} 2>>bus.log"
            ));
            eventually("a bus runs", || folder.join(bus).exists());
        }
        let [width, height] = size;
        let compositor = match kind {
            Kind::Gnome => format!(
                "gsettings set org.gnome.desktop.interface enable-animations false
                gsettings set org.gnome.desktop.interface scaling-factor {scale}
                gsettings set org.gnome.desktop.notifications show-banners false
                gsettings set org.gnome.desktop.interface enable-hot-corners false
                gsettings set org.gnome.mutter auto-maximize false
                gsettings set org.gnome.shell welcome-dialog-last-shown-version \"'999'\"
                export MUTTER_DEBUG_DUMMY_MODE_SPECS={width}x{height} MUTTER_DEBUG_DUMMY_MONITOR_SCALES={scale}
                exec gnome-shell --nested --wayland --no-x11 --unsafe-mode --wayland-display {SOCKET}"
            ),
            // KWin 5.27 has its own copy of wl_shm's description, which is too old for a backported libwayland.
            Kind::Kde => format!(
                "export LD_PRELOAD=libwayland-server.so.0 KWIN_COMPOSE=Q QT_FORCE_STDERR_LOGGING=1
                exec kwin_wayland --x11-display $DISPLAY --no-lockscreen --socket {SOCKET} --scale {scale} \
                    --width $(({width} / {scale})) --height $(({height} / {scale}))"
            ),
        };
        fs::write(folder.join("compositor.log"), "").unwrap();
        let display = &desk.screen.display;
        desk.spawn(&format!(
            "exec >>compositor.log 2>&1; unset WAYLAND_DISPLAY; export DISPLAY={display}\n{compositor}"
        ));
        let is_ready = match kind {
            // It starts with its overview, where no window gets the keys.
            Kind::Gnome => {
                "Main.overview.hide(), !Main.layoutManager._startingUp && !Main.overview.visible"
            }
            Kind::Kde => "true",
        };
        eventually("the compositor runs", || desk.evaluate(is_ready) == "true");
        desk
    }

    /// The program ends with the desktop.
    pub fn spawn(&mut self, script: &str) {
        self.programs.insert(0, native_spawn(&mut self.sh(script)));
    }

    /// The left, top, width and height of the contents of the newest window with this application ID.
    pub fn area_of(&self, id: &str) -> Option<[usize; 4]> {
        let area = self.evaluate(&format!("area(find('{id}'))"));
        let numbers: Option<Vec<_>> = area.split(',').map(|number| number.parse().ok()).collect();
        numbers?.try_into().ok().filter(|[.., height]: &[usize; 4]| *height > 0)
    }

    pub fn point_on_screen(&mut self, [x, y]: [usize; 2]) {
        // `mousemove` only warps the pointer, which nested GNOME Shell can miss.
        self.screen.run(&format!("xdotool mousemove {} {y} mousemove_relative -- -1 0", x + 1));
    }

    /// GNOME Shell's cursor would be in a screenshot of the window.
    pub fn put_pointer_aside(&mut self) {
        self.point_on_screen([2, 2]);
    }

    /// Leaves a picture of the whole screen in `target/desktops/`, for a person to look at.
    pub fn keep_screenshot(&self, name: &str) {
        let folder = workspace().join("target/desktops");
        fs::create_dir_all(&folder).unwrap();
        let picture = self.screen.sh("xwd -silent -root | xwdtopnm | pnmtopng").output().unwrap();
        fs::write(folder.join(format!("{:?}-{name}.png", self.kind)), picture.stdout).unwrap();
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.keep_screenshot("failure");
            eprint!("{}", output(&mut self.screen.sh("tail -n 30 compositor.log")));
        }
    }
}

impl Desk for Desktop {
    fn command(&self, program: &Path) -> Command {
        let mut command = with_packages(&self.folder, program);
        let name = if self.kind == Kind::Gnome { "GNOME" } else { "KDE" };
        command.env("WAYLAND_DISPLAY", SOCKET).env("XDG_CURRENT_DESKTOP", name);
        command.env("XDG_SESSION_TYPE", "wayland");
        command
    }

    fn screenshot(&self) -> Screenshot {
        let Some([x, y, width, height]) = self.area_of(LACUNA) else {
            return Screenshot::default();
        };
        let cut = format!("pamcut -pad {x} {y} {width} {height}");
        Screenshot::take(
            &mut self.screen.sh(&format!("xwd -silent -root | xwdtopnm | {cut} | pamdepth 255")),
        )
    }

    fn scale(&self) -> usize {
        self.scale
    }

    fn title(&self) -> String {
        self.evaluate(&format!("title(find('{LACUNA}'))"))
    }

    fn process(&self) -> u32 {
        self.evaluate(&format!("pid(find('{LACUNA}'))")).parse().unwrap()
    }

    fn set_key(&mut self, code: u16, pressed: bool) {
        self.screen.set_key(code, pressed);
    }

    fn point(&mut self, [x, y]: [usize; 2]) {
        let [left, top, ..] = self.area_of(LACUNA).unwrap();
        self.point_on_screen([left + x, top + y]);
    }

    fn set_button(&mut self, button: Button, pressed: bool) {
        self.screen.set_button(button, pressed);
    }

    fn resize(&mut self, [width, height]: Size) {
        self.put_pointer_aside();
        self.evaluate(&format!("resize(find('{LACUNA}'), {width}, {height})"));
    }

    fn set_focus(&mut self, has_focus: bool) {
        self.evaluate(&match (self.kind, has_focus) {
            (Kind::Gnome, true) => format!("Main.activateWindow(find('{LACUNA}'))"),
            (Kind::Gnome, false) => format!("find('{LACUNA}').minimize()"),
            (Kind::Kde, true) => {
                format!("workspace.activeClient = workspace.activeWindow = find('{LACUNA}')")
            }
            (Kind::Kde, false) => format!("find('{LACUNA}').minimized = true"),
        });
    }

    fn ask_to_close(&mut self) {
        self.chord(&[ALT, F4]);
    }
}
