//! The ways in which a window ends, other than by its question.

use std::path::Path;

use lacuna_lab::desk::{Desk, PANIC_KEY};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_spawn};

use crate::in_turn;

const WARDEN: &str = "$(sed -n 's/^PPid://p' /proc/$(xdotool getwindowpid $(window))/status)";
const RUN: [&str; 3] = ["run", "--emulate", "--net=none"];
const WITHOUT_VULKAN: [&str; 2] = ["VK_ICD_FILENAMES", "absent"];

/// They need no guest that has booted.
fn open(folder: &Path, [variable, value]: [&str; 2]) -> (X11, Process<'static>) {
    let desk = X11::start(folder);
    let session = native_spawn(desk.lacuna().args(RUN).env(variable, value));
    eventually("it has the keyboard", || desk.title().starts_with("Lacuna has the keyboard"));
    (desk, session)
}

#[test]
fn the_panic_key_ends_the_session_without_asking_even_after_ctrl_z() {
    in_turn(|folder| {
        let (mut desk, session) = open(folder, WITHOUT_VULKAN);
        desk.run(&format!("kill -TSTP {WARDEN}"));
        desk.chord(&PANIC_KEY);
        let finished = session.finish();
        assert_eq!((finished.status, finished.errors.lines().count()), (0, 1), "{finished:#?}");
        assert!(finished.errors.contains("memory, display, input, audio exposed"));
    });
}

/// Returns what Lacuna said.
fn kill_window(folder: &Path, setting: [&str; 2]) -> String {
    let (mut desk, session) = open(folder, setting);
    desk.run("old=$(window); kill -KILL $(xdotool getwindowpid $old); while [ \"$(window)\" = $old ]; do sleep 0.01; done");
    eventually("another has the keyboard", || desk.title().starts_with("Lacuna has the keyboard"));
    desk.chord(&PANIC_KEY);
    let finished = session.finish();
    let goes_on = finished.errors.contains("the window's process died; the session goes on");
    assert!(finished.status == 0 && goes_on, "{finished:#?}");
    finished.errors
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_killed_window_gets_another_and_on_a_gpu_a_scrubber() {
    in_turn(|folder| {
        let errors = kill_window(folder, ["LACUNA_RENDERER", "gpu"]);
        assert!(errors.contains("a scrubber overwrote free video memory"), "{errors}");
        let errors = kill_window(folder, WITHOUT_VULKAN);
        assert!(
            errors.contains("may remain in the host's RAM") && !errors.contains("video"),
            "{errors}"
        );
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_killed_warden_leaves_no_window() {
    in_turn(|folder| {
        let (desk, mut session) = open(folder, WITHOUT_VULKAN);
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
            ("LACUNA_RENDERER", "must be gpu or cpu"),
        ] {
            let mut lacuna = desk.lacuna();
            lacuna.args(RUN).env("LACUNA_RENDERER", "gpu").env(variable, "absent");
            let finished = native_spawn(&mut lacuna).finish();
            assert!(finished.status == 1 && finished.errors.contains(cause), "{finished:#?}");
        }
    });
}
