//! The ways in which a window ends, other than by its question.

use std::path::Path;

use lacuna_lab::desk::{Desk, PANIC_KEY};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_spawn};

use crate::in_turn;

const WARDEN: &str = "$(sed -n 's/^PPid://p' /proc/$(xdotool getwindowpid $(window))/status)";

/// They need no guest that has booted.
fn open(folder: &Path) -> (X11, Process<'static>) {
    let desk = X11::start(folder);
    let session = native_spawn(desk.lacuna().args(["run", "--emulate", "--net=none"]));
    eventually("it has the keyboard", || desk.title().starts_with("Lacuna has the keyboard"));
    (desk, session)
}

#[test]
fn the_panic_key_ends_the_session_without_asking_even_after_ctrl_z() {
    in_turn(|folder| {
        let (mut desk, session) = open(folder);
        desk.run(&format!("kill -TSTP {WARDEN}"));
        desk.chord(&PANIC_KEY);
        let finished = session.finish();
        assert_eq!((finished.status, finished.errors.lines().count()), (0, 1), "{finished:#?}");
        assert!(finished.errors.contains("memory, display, input, audio exposed"));
    });
}

#[test]
fn a_killed_window_gets_a_scrubber_and_another_window() {
    in_turn(|folder| {
        let (mut desk, session) = open(folder);
        desk.run("old=$(window); kill -KILL $(xdotool getwindowpid $old); while [ \"$(window)\" = $old ]; do sleep 0.01; done");
        eventually("another has the keyboard", || {
            desk.title().starts_with("Lacuna has the keyboard")
        });
        desk.chord(&PANIC_KEY);
        let finished = session.finish();
        assert_eq!(finished.status, 0);
        for phrase in [
            "the window's process died; the session goes on",
            "a scrubber overwrote free video memory",
        ] {
            assert!(finished.errors.contains(phrase), "{finished:#?}");
        }
    });
}

#[test]
fn a_killed_warden_leaves_no_window() {
    in_turn(|folder| {
        let (desk, mut session) = open(folder);
        desk.run(&format!("kill -KILL {WARDEN}"));
        assert_eq!(session.wait(), 137);
        eventually("the window is gone", || desk.title().is_empty());
    });
}

#[test]
fn a_display_or_a_driver_that_is_missing_is_named() {
    in_turn(|folder| {
        let desk = X11::start(folder);
        for (variable, cause) in [
            ("WAYLAND_DISPLAY", "cannot reach the display"),
            ("VK_ICD_FILENAMES", "mesa-vulkan-drivers"),
        ] {
            let finished = native_spawn(
                desk.lacuna().args(["run", "--emulate", "--net=none"]).env(variable, "absent"),
            )
            .finish();
            assert!(finished.status == 1 && finished.errors.contains(cause), "{finished:#?}");
        }
    });
}
