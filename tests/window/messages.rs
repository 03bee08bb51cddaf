//! Nothing may reach standard error, which would be the desktop's journal.

use std::fs::{self, File};
use std::thread::sleep;
use std::time::Duration;

use lacuna_lab::desk::{Button, Desk, ENTER, ESCAPE, PANIC_KEY, PAPER};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_spawn};

const ERROR: &str = "Lacuna cannot go on";

fn shows(desk: &X11, title: &str) {
    eventually(title, || {
        desk.title().starts_with(title) && desk.screenshot().count(PAPER) > 20_000
    });
}

fn answer(desk: &mut X11, title: &str, key: u16) {
    shows(desk, title);
    desk.press_until(key, |desk| !desk.title().starts_with(title));
}

fn ends_silently(lacuna: Process, status: u8) {
    let finished = lacuna.finish();
    assert_eq!((finished.status, &*finished.output, &*finished.errors), (status, "", ""));
}

#[test]
fn an_error_shows_in_a_window_and_without_one_names_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut desk = X11::start(folder.path());
    for arguments in [["open", "secret.pdf"], ["open", "--secret"]] {
        let lacuna = native_spawn(desk.lacuna().arg("--in-window").args(arguments));
        answer(&mut desk, ERROR, ENTER);
        ends_silently(lacuna, 1);
    }
    let blind = native_spawn(desk.lacuna().env_remove("DISPLAY").args([
        "--in-window",
        "run",
        "secret.toml",
    ]));
    let errors = blind.finish().errors;
    assert!(errors.contains("cannot show a message") && !errors.contains("secret"), "{errors}");
}

#[test]
fn a_profile_is_allowed_only_by_a_click() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.toml"), "audio = 'duplex'\nrequire = 'sealed'\nnet = 'none'")
        .unwrap();
    let mut desk = X11::start(folder.path());
    let start = |desk: &X11| {
        native_spawn(desk.lacuna().args(["--in-window", "run", "--emulate", "p.toml"]))
    };
    let lacuna = start(&desk);
    answer(&mut desk, "Allow this profile?", ENTER);
    ends_silently(lacuna, 1);

    let lacuna = start(&desk);
    shows(&desk, "Allow this profile?");
    sleep(Duration::from_secs(1));
    let [width, height] = desk.screenshot().size;
    desk.click(Button::Left, [width / 8 * 5, height - 40]);
    // It has got as far as its levels.
    answer(&mut desk, ERROR, ESCAPE);
    ends_silently(lacuna, 1);
    assert!(!folder.path().join(".config/lacuna").exists());
}

#[test]
fn a_build_shows_its_progress_and_can_be_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let (mut desk, cache) = (X11::start(folder.path()), folder.path().join("lacuna"));
    fs::create_dir(&cache).unwrap();
    let another_build = File::open(&cache).unwrap();
    another_build.lock().unwrap();
    let mut lacuna = desk.lacuna();
    let lacuna = native_spawn(lacuna.env("XDG_CACHE_HOME", folder.path()).args([
        "--in-window",
        "run",
        "--desktop",
        "--emulate",
        "--net=none",
    ]));
    answer(&mut desk, "Preparing Lacuna", ESCAPE);
    ends_silently(lacuna, 1);
    assert_eq!(cache.read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_line_about_levels_shows_in_the_sessions_window_until_it_is_clicked() {
    let folder = tempfile::tempdir().unwrap();
    let mut desk = X11::start(folder.path());
    lacuna_images::recipe::STARTER.get().unwrap();
    let lacuna = native_spawn(desk.lacuna().args([
        "--in-window",
        "run",
        "--emulate",
        "--net=none",
        "--audio=none",
    ]));
    shows(&desk, "Lacuna has the keyboard");
    let [width, height] = desk.screenshot().size;
    desk.click(Button::Left, [width - 50, height - 30]);
    eventually("it is gone", || desk.screenshot().count(PAPER) == 0);
    desk.chord(&PANIC_KEY);
    ends_silently(lacuna, 0);
}
