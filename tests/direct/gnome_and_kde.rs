//! From GNOME Shell and from KWin, which have the lab's screen and keyboard through logind.

use std::thread::sleep;
use std::time::Duration;

use lacuna_lab::desk::suit_mesa;
use lacuna_lab::desktop::packages;
use lacuna_lab::input::tap;
use lacuna_lab::seat::{
    self, DESKTOP_TERMINAL, LOAD_MODULES, START_DESKTOP, Screenshot, give_password, type_text,
    wait_for_terminal,
};
use lacuna_lab::{Lab, Plan, SharedLab, eventually, probe_guest};

use crate::desktop::{Session, wait_for_desktop};
use crate::{HOST, type_to_guest};

const NOT_SEALED: [u8; 3] = [0xf5, 0xc2, 0x11];

const LAPTOP: Plan = Plan {
    systemd: true,
    memory_mib: 2048,
    equip: |qemu, state| {
        seat::add_virtio_gpu(qemu, state);
        suit_mesa(qemu);
    },
    ..HOST
};

const GNOME: &str = r#"export XDG_CURRENT_DESKTOP=GNOME
    mkdir -p ~/.config/glib-2.0/settings; export GSETTINGS_BACKEND=keyfile
    put() { gsettings set org.gnome."$@"; }
    put desktop.background picture-uri "''"; put desktop.background primary-color '#2060a0'
    put desktop.interface enable-animations false; put desktop.notifications show-banners false
    put shell welcome-dialog-last-shown-version "'999'"
    exec gnome-shell --wayland --no-x11 --wayland-display wayland-1"#;
/// The nested KWin of the test kit says why it needs that library first.
const KDE: &str = r#"export XDG_CURRENT_DESKTOP=KDE KWIN_COMPOSE=Q LD_PRELOAD=libwayland-server.so.0
    mkdir -p ~/.config; printf '[Daemon]\nAutolock=false\n' >~/.config/kscreenlockerrc
    exec kwin_wayland --drm --socket wayland-1 'swaybg --color=#2060a0'"#;

fn on_desktop(name: &'static str, compositor: &str, case: impl Fn(&Lab)) {
    let packages = packages().display();
    SharedLab::new(Plan { name, ..LAPTOP }).with(|lab| {
        lab.sh(&format!(
            "mkdir /tmp/layer; mount -t tmpfs tmpfs /tmp/layer; mkdir /tmp/layer/upper /tmp/layer/work
            mount -t overlay -o 'lowerdir={packages}/usr:/usr,upperdir=/tmp/layer/upper,workdir=/tmp/layer/work' overlay /usr
            mount --bind $STATE/root/lib/modules /lib/modules
            cat >/lab/home/compositor <<'END'\n{compositor}\nEND\n{LOAD_MODULES}\n{START_DESKTOP}"
        ));
        eventually("the desktop is up", || {
            // It leaves GNOME's overview.
            tap(lab, "esc");
            Screenshot::take(lab, "desktop").shows_desktop()
        });
        a_window_gets_the_keyboard_privately(lab);
        case(lab);
    });
}

/// A sealed keyboard's keys reach the guest only through `lacuna_input`, and only after the chord.
fn a_window_gets_the_keyboard_privately(lab: &Lab) {
    // In the place of the package's udev rule.
    lab.sh("chown tester /dev/lacuna-input");
    let command = probe_guest::run_in_lab();
    let mut guest = lab.spawn(&format!(
        "on-desktop \"{command} --display window --audio none --console --require input=sealed\""
    ));
    guest.enter_guest();
    Screenshot::once(lab, "window", |screen| screen.share_of(NOT_SEALED) > 0.0);
    let chord = || (tap(lab, "ctrl+alt"), lab.sh("sleep 5"));
    chord();
    type_to_guest(lab, &mut guest, "private");
    Screenshot::take(lab, "handed-over");
    chord();
    guest.ask("cat /dev/tty1 >/tmp/later & sleep 1");
    type_text(lab, "hosts\n");
    assert_eq!(guest.ask("sleep 3; wc -c </tmp/later"), "0");
    guest.send("poweroff -f\n");
    assert_eq!(guest.wait(), 0);
    wait_for_desktop(lab, "window-closed");
}

/// The way back is a shortcut of the compositor's own.
fn switch_away_and_back(lab: &Lab, session: &mut Session) {
    assert!(Screenshot::take(lab, "session").share_of(NOT_SEALED) > 0.0, "it has a console");
    type_to_guest(lab, &mut session.guest, "hello");
    tap(lab, "ctrl+alt+f2");
    wait_for_desktop(lab, "switched-away");
    session.assert_blank();
    session.come_back();
    type_to_guest(lab, &mut session.guest, "again");
}

fn kill_all(lab: &Lab, mut session: Session) {
    lab.sh(seat::KILL_ALL);
    session.guest.wait();
    session.assert_gone();
}

fn answer_gnomes_dialog(lab: &Lab) {
    // The dialog dims the desktop.
    Screenshot::once(lab, "password", |screen| !screen.shows_desktop());
    lab.sh("until pgrep polkit-agent-he; do sleep 0.5; done");
    sleep(Duration::from_secs(10));
    Screenshot::take(lab, "password");
    type_text(lab, "secret\n");
}

#[test]
#[ignore = "`make soak` runs it"]
fn gnome_asks_for_the_password_gives_up_the_screen_and_gets_it_back() {
    on_desktop("direct-gnome", GNOME, |lab| {
        let mut session = Session::start_with(lab, "GNOME", "gnome", |_| answer_gnomes_dialog(lab));
        switch_away_and_back(lab, &mut session);

        // Without GDM, GNOME has no lock screen, so the way back must take the password.
        tap(lab, "meta_l+l");
        wait_for_desktop(lab, "not-locked");
        session.assert_blank();
        tap(lab, &session.way_in);
        wait_for_terminal(lab, DESKTOP_TERMINAL);
        answer_gnomes_dialog(lab);
        session.wait_for_picture();
        kill_all(lab, session);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn kde_gives_up_the_screen_guards_the_session_with_its_lock_and_gets_the_screen_back() {
    on_desktop("direct-kde", KDE, |lab| {
        let mut session = Session::start_with(lab, "KDE", "kde", give_password);
        switch_away_and_back(lab, &mut session);

        let is_locked =
            || lab.sh("loginctl show-session --value -p LockedHint $(cat /tmp/desktop)") == "yes";
        tap(lab, "meta_l+l");
        eventually("KDE has locked", is_locked);
        wait_for_terminal(lab, DESKTOP_TERMINAL);
        tap(lab, &session.way_in);
        for _ in 0..10 {
            assert!(!Screenshot::take(lab, "locked").shows_marker("kde"));
            lab.sh("sleep 0.5");
        }
        lab.sh("loginctl unlock-sessions");
        eventually("KDE has unlocked", || !is_locked());
        wait_for_desktop(lab, "unlocked");
        session.come_back();
        kill_all(lab, session);
    });
}
