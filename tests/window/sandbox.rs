//! The desktop process of a real session is confined, and the review does its file work all the same.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::Path;

use lacuna_lab::desk::{Desk, ENTER, ESCAPE, OFFERING};
use lacuna_lab::probe_guest::LOAD_SOUND;
use lacuna_lab::wayland::Wayland;
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, lacuna_apart, native_sh, native_spawn, pulse};

use crate::sound::tone_is_heard;
use crate::{boot_probe, in_turn};

const D: u16 = 32;
const C: u16 = 46;
const X: u16 = 45;

#[test]
#[ignore = "`make soak` runs it"]
fn a_confined_window_shows_a_diff_and_saves_a_copy_under_x11() {
    in_turn(|folder| review_from_the_sandbox(folder, &mut X11::start(folder), false));
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_confined_window_does_so_under_wayland_and_outlives_its_broker() {
    in_turn(|folder| review_from_the_sandbox(folder, &mut Wayland::start(folder), true));
}

fn review_from_the_sandbox(folder: &Path, desk: &mut impl Desk, kills_broker: bool) {
    native_sh(
        folder,
        r#"gcc -shared -fPIC -Wall -Werror -o escaping.so "$TESTS/window/escaping.c"
        echo mine >letter; mkdir Downloads; echo old >Downloads/a"#,
    );
    let _bus = UnixListener::bind(folder.join("bus")).unwrap();
    let mut guest =
        native_spawn(desk.lacuna().env("LD_PRELOAD", folder.join("escaping.so")).args([
            "run",
            "--emulate",
            "--net=none",
            "--audio=none",
            "--console",
        ]));
    guest.enter_guest();
    guest.send(
        "until [ -d Host ]; do sleep 0.2; done; yes new | head -n 9000 >a; lacuna-agent offer a\n",
    );
    eventually("it asks", || desk.title() == OFFERING);
    fs::write(folder.join("escape"), "").unwrap();
    desk.press_until(D, |desk| shows_added_lines(desk));

    let threads = native_sh(folder, &format!("cat /proc/{}/task/*/status", desk.process()));
    let mut modes = threads.lines().filter_map(|line| line.strip_prefix("Seccomp:\t"));
    assert!(modes.all(|mode| mode == "2"), "{threads}");
    assert!(threads.contains("Name:\trwxkbn ------\n"), "{threads}");

    desk.press_until(ESCAPE, |desk| !shows_added_lines(desk));
    if kills_broker {
        outlive_broker(folder, desk);
    }
    save_a_copy(folder, desk, &mut guest);
    let errors = guest.power_off().errors;
    assert_eq!(errors.contains("the process that saves changes died"), kills_broker, "{errors}");
}

fn shows_added_lines(desk: &impl Desk) -> bool {
    let is_green = |[red, green, blue]: &&[u8; 3]| green.saturating_sub(*red.max(blue)) > 30;
    desk.screenshot().pixels.iter().filter(is_green).count() > 100
}

fn outlive_broker(folder: &Path, desk: &mut impl Desk) {
    let old = desk.process();
    native_sh(
        folder,
        &format!("kill -KILL $(pgrep -x -P $(($(ps -o ppid= {old}))) lacuna-review)"),
    );
    desk.press_until(D, |_| !Path::new(&format!("/proc/{old}")).exists());
    eventually("another window asks", || desk.title() == OFFERING);
}

fn save_a_copy(folder: &Path, desk: &mut impl Desk, guest: &mut Process) {
    // The list's row under the cursor is pale blue, and the page for a copy has none.
    let shows_list = |desk: &dyn Desk| desk.screenshot().count([0xd7, 0xe6, 0xfa]) > 5000;
    eventually("the list shows", || shows_list(desk));
    desk.press_until(C, |desk| !shows_list(desk));
    desk.chord(&[X]);
    desk.answer_offer(ENTER);
    guest.expect("<end 0>");
    assert_eq!(native_sh(folder, "cd Downloads; cat a; uniq -c x"), "old\n   9000 new\n");
}

#[test]
#[ignore = "`make soak` runs it"]
fn sound_finds_pulseaudio_in_its_usual_place() {
    in_turn(|folder| {
        let _server = pulse::start(folder);
        native_sh(folder, "echo 'pcm.default { type pulse }' >alsa.conf");
        assert!(
            pulse::client(folder, "pactl")
                .args(["load-module", "module-native-protocol-unix"])
                .status()
                .unwrap()
                .success()
        );
        // As systemd makes it. libpulse would correct that, and gives up if it cannot.
        native_sh(folder, "chmod 755 pulse");
        let mut guest = boot_probe(folder, &mut lacuna_apart(folder), &["--audio=out"]);
        guest.ask(LOAD_SOUND);
        tone_is_heard(folder, &mut guest);
        guest.power_off();
    });
}
