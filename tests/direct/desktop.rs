//! As an ordinary user, from a running desktop, with logind and polkit.

use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::input::tap;
use lacuna_lab::residue::Copies;
use lacuna_lab::seat::{
    self, DESKTOP_TERMINAL, LOAD_MODULES, START_DESKTOP, Screenshot, give_password, search_pixels,
    wait_for_terminal,
};
use lacuna_lab::{Lab, Plan, Process, SharedLab};

use crate::drivers::press_on_new_device;
use crate::{HOST, command, show_marker, type_to_guest};

static LAB: SharedLab = SharedLab::new(Plan { name: "direct-desktop", systemd: true, ..HOST });

const DESKTOP_SESSION: &str = "busctl call org.freedesktop.login1 /org/freedesktop/login1/session/_3$(cat /tmp/desktop) org.freedesktop.login1.Session";

fn on_desktop(case: impl Fn(&Lab)) {
    LAB.with(|lab| {
        lab.sh(&format!("[ ! -e /tmp/desktop ] || exit 0; {LOAD_MODULES}\n{START_DESKTOP}"));
        wait_for_desktop(lab, "desktop");
        case(lab);
    });
}

pub fn wait_for_desktop(lab: &Lab, name: &str) {
    wait_for_terminal(lab, DESKTOP_TERMINAL);
    Screenshot::once(lab, name, Screenshot::shows_desktop);
}

pub struct Session<'a> {
    lab: &'a Lab,
    pub guest: Process<'a>,
    seed: &'a str,
    /// The chord that leads to it.
    pub way_in: String,
}

impl<'a> Session<'a> {
    /// `desktop` is the value of `XDG_CURRENT_DESKTOP`.
    fn start(lab: &'a Lab, desktop: &str, seed: &'a str) -> Self {
        Self::start_with(lab, desktop, seed, give_password)
    }

    pub fn start_with(
        lab: &'a Lab,
        desktop: &str,
        seed: &'a str,
        answer_polkit: impl Fn(&mut Process),
    ) -> Self {
        let mut guest = lab.spawn(&format!("DESKTOP={desktop} on-desktop \"{}\"", command()));
        answer_polkit(&mut guest);
        guest.expect("Ctrl+Alt+F");
        let way_in = format!("ctrl+alt+f{}", guest.expect(" "));
        guest.enter_guest();
        show_marker(lab, &mut guest, seed);
        Self { lab, guest, seed, way_in }
    }

    pub fn come_back(&self) {
        tap(self.lab, &self.way_in);
        self.wait_for_picture();
    }

    /// The guest has the session's terminal, so only the desktop's own agent may ask.
    fn come_back_by_password(&mut self) {
        tap(self.lab, &self.way_in);
        self.guest.expect("the session stays hidden");
        wait_for_desktop(self.lab, "refused");
        let mut agent = self.lab.spawn(
            r#"on-desktop "pkttyagent --process $(pgrep -u tester -x lacuna) --notify-fd 1 | { cat; echo ready; }""#,
        );
        agent.expect("ready");
        tap(self.lab, &self.way_in);
        give_password(&mut agent);
        self.wait_for_picture();
        self.lab.sh("pkill -u tester -x pkttyagent");
        agent.wait();
    }

    pub fn wait_for_picture(&self) {
        Screenshot::once(self.lab, "back", |screen| screen.shows_marker(self.seed));
    }

    pub fn assert_blank(&self) {
        assert!(search_pixels(self.lab, self.seed)[1].ram < 100, "the screen's buffer is zeroed");
    }

    /// The lock screen is a program that follows logind's signal, as GNOME's and KDE's do.
    fn assert_locks(&self, cause: impl FnOnce()) {
        let lab = self.lab;
        let mut lock_screen = lab.spawn(&format!(
            r#"dbus-monitor --system member=Lock | {{ read -r _; echo ready; grep -q member=Lock
            {DESKTOP_SESSION} SetLockedHint b true; echo locked; pkill -x -P $$ dbus-monitor; }} || :"#
        ));
        lock_screen.expect("ready");
        cause();
        lock_screen.expect("locked");
        wait_for_desktop(lab, "locked");
        self.assert_blank();

        tap(lab, &self.way_in);
        for _ in 0..10 {
            assert!(!Screenshot::take(lab, "refused").shows_marker(self.seed));
            lab.sh("sleep 0.5");
        }
        wait_for_desktop(lab, "locked");
        lab.sh(&format!("{DESKTOP_SESSION} SetLockedHint b false"));
        self.come_back();
    }

    pub fn assert_gone(self) {
        self.lab.sh(UNTIL_ERASED);
        assert_eq!(search_pixels(self.lab, self.seed), [Copies::NONE; 2]);
        wait_for_desktop(self.lab, "afterwards");
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_user_switches_there_and_back_and_a_kill_of_everything_returns_to_the_desktop() {
    on_desktop(|lab| {
        let mut session = Session::start(lab, "sway", "there");
        type_to_guest(lab, &mut session.guest, "hello");
        tap(lab, "ctrl+alt+f2");
        wait_for_desktop(lab, "switched-away");
        session.assert_blank();

        // This desktop does not say when it is locked.
        session.come_back_by_password();
        type_to_guest(lab, &mut session.guest, "again");

        lab.sh(seat::KILL_ALL);
        session.guest.wait();
        session.assert_gone();
        assert_eq!(lab.sh("sleep 5; loginctl list-sessions --no-legend | grep -c seat0"), "1");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_lock_key_a_lid_and_a_suspend_lock_the_desktop_which_then_guards_the_session() {
    on_desktop(|lab| {
        // The emulator's power states play no part in this.
        lab.sh(r"mkdir -p /etc/systemd/system/systemd-suspend.service.d; cd /etc/systemd/system/systemd-suspend.service.d
            printf '[Service]\nExecStart=\nExecStart=/bin/cp /sys/class/tty/tty0/active /tmp/asleep-on\n' >test.conf
            systemctl daemon-reload");
        let session = Session::start(lab, "KDE", "locking");
        session.assert_locks(|| tap(lab, "meta_l+l"));
        session.assert_locks(|| drop(lab.sh("loginctl lock-sessions")));
        session.assert_locks(|| {
            press_on_new_device(lab, "5:0", "5 0 1; 5 0 0").send("\n");
        });
        session.assert_locks(|| {
            lab.sh("systemctl suspend; until [ -s /tmp/asleep-on ]; do sleep 0.1; done");
            assert_eq!(lab.sh("cat /tmp/asleep-on"), DESKTOP_TERMINAL);
        });
        tap(lab, "ctrl+alt+shift+backspace");
        let mut session = session;
        assert_eq!(session.guest.wait(), 0);
        session.assert_gone();
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_session_that_is_left_alone_leaves_the_screen_and_then_takes_a_password() {
    on_desktop(|lab| {
        lab.sh(r"printf '#!/bin/sh\necho uint32 120\n' >/lab/bin/gsettings; chmod +x /lab/bin/gsettings");
        let mut session = Session::start(lab, "GNOME", "idle");
        wait_for_desktop_within_minutes(lab);
        session.assert_blank();
        // This desktop has not locked, although it was asked to.
        session.come_back_by_password();
        session.guest.send("poweroff\n");
        assert_eq!(session.guest.wait(), 0);
        session.assert_gone();
    });
}

fn wait_for_desktop_within_minutes(lab: &Lab) {
    lacuna_lab::eventually("the session is idle", || {
        lab.sh("sleep 2");
        seat::active_terminal(lab) == DESKTOP_TERMINAL
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn neither_a_wrong_password_nor_another_login_nor_root_gets_the_screen() {
    on_desktop(|lab| {
        let mut wrong = lab.spawn(&format!("on-desktop \"{}\"", command()));
        wrong.expect("Password: ");
        lab.sh("sleep 2");
        wrong.send("wrong\n");
        wrong.expect("polkit did not allow --display direct");
        assert_eq!(wrong.wait(), 1);

        let elsewhere = lab.try_sh(&format!("as-tester \"{}\"", command()));
        assert!(elsewhere.status == 1 && elsewhere.errors.contains("polkit"), "{elsewhere:?}");
        let root = lab.try_sh(&command());
        assert!(root.status == 1 && root.errors.contains("without sudo"), "{root:?}");
        assert_eq!(seat::active_terminal(lab), DESKTOP_TERMINAL);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_text_login_uses_its_own_terminal_and_no_password() {
    on_desktop(|lab| {
        let mut guest = lab.spawn(&format!(
            "chvt 5; systemd-run --quiet --pipe --collect --uid tester -p PAMName=login -p TTYPath=/dev/tty5 \
            -E PATH -E XDG_CACHE_HOME {}",
            command()
        ));
        guest.enter_guest();
        show_marker(lab, &mut guest, "text");
        type_to_guest(lab, &mut guest, "hello");
        assert_eq!(seat::active_terminal(lab), "tty5");
        tap(lab, "ctrl+alt+f2");
        wait_for_desktop(lab, "from-text");
        tap(lab, "ctrl+alt+f5");
        Screenshot::once(lab, "text", |screen| screen.shows_marker("text"));
        guest.power_off();
        assert_eq!(search_pixels(lab, "text"), [Copies::NONE; 2]);
        lab.sh("chvt 2");
    });
}
