//! The window is wiped before the host may suspend. The test plays logind, on a system bus of its own.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use dbus::Message;
use dbus::channel::Channel;
use lacuna_base::wait::{PollFlags, is_ready};
use lacuna_lab::desk::{Desk, ESCAPE, PAPER};
use lacuna_lab::wayland::Wayland;
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, apart, eventually, native_spawn};

use crate::in_turn;
use crate::recovery::{is_grey, paint, start};

const BUS: &str = "org.freedesktop.DBus";

struct MockLogind {
    bus: Channel,
    _daemon: Process<'static>,
}

impl MockLogind {
    fn start(folder: &Path) -> Self {
        let address = format!("unix:path={}", folder.join("system-bus").display());
        let mut daemon = apart(folder, "dbus-daemon");
        let mut daemon = native_spawn(daemon.args([
            "--session",
            "--nofork",
            "--print-address",
            "--address",
            &address,
        ]));
        daemon.expect("\n");
        let mut bus = Channel::open_private(&address).unwrap();
        bus.register().unwrap();
        let request = Message::call_with_args(
            BUS,
            "/",
            BUS,
            "RequestName",
            ("org.freedesktop.login1", 0_u32),
        );
        bus.send_with_reply_and_block(request, Duration::from_mins(1)).unwrap();
        Self { bus, _daemon: daemon }
    }

    /// Grants the next inhibitor. The pipe ends when its holder lets go.
    fn grant(&self) -> PipeReader {
        let (held, theirs) = io::pipe().unwrap();
        let mut call = None;
        eventually("it takes an inhibitor", || {
            call = self.bus.blocking_pop_message(Duration::ZERO).unwrap();
            call.as_ref().and_then(Message::member).is_some_and(|name| &*name == "Inhibit")
        });
        let call = call.unwrap();
        let (what, _, _, mode): (&str, &str, &str, &str) = call.read4().unwrap();
        assert_eq!([what, mode], ["sleep", "delay"]);
        self.send(call.method_return().append1(File::from(OwnedFd::from(theirs))));
        held
    }

    fn prepare_for_sleep(&self, is_coming: bool) {
        let manager = "org.freedesktop.login1.Manager";
        let signal = Message::new_signal("/org/freedesktop/login1", manager, "PrepareForSleep");
        self.send(signal.unwrap().append1(is_coming));
    }

    fn send(&self, message: Message) {
        self.bus.send(message).unwrap();
        self.bus.flush();
    }
}

fn is_released(inhibitor: &PipeReader) -> bool {
    is_ready(inhibitor, PollFlags::empty())
}

fn is_black(desk: &dyn Desk) -> bool {
    let screenshot = desk.screenshot();
    !screenshot.pixels.is_empty() && screenshot.count([0; 3]) == screenshot.pixels.len()
}

fn suspend(folder: &Path, desk: &mut impl Desk) {
    let logind = MockLogind::start(folder);
    let guest = start(&mut desk.lacuna());
    let inhibitor = logind.grant();
    let mut guest = paint(guest, desk);
    desk.ask_to_close();
    eventually("it asks", || desk.screenshot().count(PAPER) > 20_000);
    assert!(!is_released(&inhibitor));

    logind.prepare_for_sleep(true);
    eventually("the host may sleep", || is_released(&inhibitor));
    eventually("the window is wiped", || is_black(desk));
    guest.ask(r"tr '\0' U </dev/zero >/dev/fb0 2>&-; sleep 1");
    assert!(is_black(desk));

    logind.prepare_for_sleep(false);
    let inhibitor = logind.grant();
    eventually("the question is back", || desk.screenshot().count(PAPER) > 20_000);
    desk.chord(&[ESCAPE]);
    eventually("the picture is back", || is_grey(desk));

    // A window that hangs delays the suspend, but only for a while.
    let signal = |name| desk.sh(&format!("kill -{name} {}", desk.process()));
    let [mut stop, mut resume] = ["STOP", "CONT"].map(signal);
    assert!(stop.status().unwrap().success());
    logind.prepare_for_sleep(true);
    std::thread::sleep(Duration::from_secs(1));
    assert!(!is_released(&inhibitor));
    eventually("the host may sleep", || is_released(&inhibitor));
    assert!(resume.status().unwrap().success());
    eventually("the window is wiped", || is_black(desk));
    // With the bus gone, no resume would be heard.
    drop(logind);
    eventually("the picture is back", || is_grey(desk));
    let errors = guest.power_off().errors;
    assert_eq!(errors.matches("before the suspend").count(), 1, "{errors}");
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_picture_is_wiped_before_a_suspend_and_comes_back_under_x11() {
    in_turn(|folder| suspend(folder, &mut X11::start(folder)));
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_picture_is_wiped_before_a_suspend_and_comes_back_under_wayland() {
    in_turn(|folder| suspend(folder, &mut Wayland::start(folder)));
}
