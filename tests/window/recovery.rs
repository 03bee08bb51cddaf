//! A session outlives its window's GPU, surface and process.

use std::fs;
use std::path::Path;
use std::process::Command;

use lacuna_lab::desk::{Desk, ENTER, ESCAPE, OFFERING, PANIC_KEY, PAPER, output};
use lacuna_lab::wayland::Wayland;
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_sh, native_spawn};

use crate::in_turn;

const GREY: [u8; 3] = [0x55; 3];

fn with_failing_vulkan(folder: &Path, desk: &dyn Desk) -> Command {
    native_sh(
        folder,
        r#"gcc -shared -fPIC -Wall -Werror -DLOADER="\"$(gcc -print-file-name=libvulkan.so.1)\"" \
            -o libvulkan.so.1 "$TESTS/window/failing-vulkan.c""#,
    );
    let mut lacuna = desk.lacuna();
    lacuna.env("LD_LIBRARY_PATH", folder).env("LACUNA_RENDERER", "gpu");
    lacuna
}

pub fn start(lacuna: &mut Command) -> Process<'static> {
    native_spawn(lacuna.args(["run", "--emulate", "--net=none", "--audio=none", "--console"]))
}

/// The guest paints its screen once, so only the monitor can bring the picture back.
pub fn paint(mut guest: Process<'static>, desk: &dyn Desk) -> Process<'static> {
    guest.enter_guest();
    guest.ask("until [ -e /dev/fb0 ]; do sleep 0.2; done; printf '\\033[?25l' >/dev/tty1");
    eventually("the guest has painted", || {
        guest.ask(r"tr '\0' U </dev/zero >/dev/fb0 2>&- || :");
        is_grey(desk)
    });
    guest
}

pub fn is_grey(desk: &dyn Desk) -> bool {
    let [_, picture] = desk.screenshot().split_at(desk.bar_height());
    10 * picture.count(GREY) > 9 * picture.pixels.len()
}

fn lose_gpu_and_surface(folder: &Path, desk: &mut impl Desk) {
    let guest = paint(start(&mut with_failing_vulkan(folder, desk)), desk);
    let process = desk.process();
    for fault in ["lose-device", "lose-surface"].map(|name| folder.join(name)) {
        fs::write(&fault, "").unwrap();
        // The frame that meets the fault is the one with this question.
        desk.ask_to_close();
        eventually("it asks", || desk.screenshot().count(PAPER) > 20_000);
        desk.chord(&[ESCAPE]);
        eventually("the picture is back", || is_grey(desk));
    }
    assert_eq!(desk.process(), process);
    let errors = guest.power_off().errors;
    for lost in ["GPU", "surface"] {
        assert!(errors.contains(&format!("lost its {lost}, and has started anew")), "{errors}");
    }
    assert_eq!(errors.lines().count(), 3, "{errors}");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_lost_gpu_or_surface_costs_nothing_under_x11() {
    in_turn(|folder| lose_gpu_and_surface(folder, &mut X11::start(folder)));
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_lost_gpu_or_surface_costs_nothing_under_wayland() {
    in_turn(|folder| lose_gpu_and_surface(folder, &mut Wayland::start(folder)));
}

fn session_of_window(desk: &X11) -> String {
    let warden =
        native_sh("/proc".as_ref(), &format!("sed -n 's/^PPid://p' {}/status", desk.process()));
    let list = output(desk.lacuna().args(["list", "--json"]));
    let sessions: Vec<serde_json::Value> = serde_json::from_str(&list).unwrap();
    let session = sessions.iter().find(|it| it["pid"] == warden.trim().parse::<u32>().unwrap());
    session.unwrap()["id"].as_str().unwrap().into()
}

/// Returns once another process has a window.
fn kill_window(desk: &X11) {
    let old = desk.process().to_string();
    desk.run(&format!("kill -KILL {old}"));
    eventually("another window is open", || {
        let new = output(&mut desk.sh("xdotool getwindowpid $(window)"));
        !["", &old].contains(&new.trim())
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_session_outlives_its_windows_processes_and_at_last_its_display() {
    in_turn(|folder| {
        let mut desk = X11::start(folder);
        let guest = start(&mut desk.lacuna());
        // The first dies before the emulated host is there. One that dies as it opens is a failed start.
        eventually("a window is open", || desk.title().starts_with("Lacuna has the keyboard"));
        kill_window(&desk);
        let mut guest = paint(guest, &desk);
        kill_window(&desk);
        eventually("the picture is back", || is_grey(&desk));

        guest.send(
            "until [ -d Host ]; do sleep 0.2; done; echo kept >a.txt; lacuna-agent offer a.txt\n",
        );
        eventually("it asks", || desk.title() == OFFERING);
        kill_window(&desk);
        desk.answer_offer(ENTER);
        guest.expect("<end 0>");
        assert_eq!(fs::read_to_string(folder.join("a.txt")).unwrap(), "kept\n");

        let (mut shell, id) = (desk.lacuna(), session_of_window(&desk));
        drop(desk);
        // The pauses between the tries add up to 15 seconds.
        guest.ask("sleep 40; echo unsaved >b.txt");
        assert_eq!(output(shell.args(["shell", &id, "--", "cat", "/root/b.txt"])), "unsaved\n");
        let errors = guest.power_off().errors;
        assert!(errors.contains("the session goes on without one"), "{errors}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_session_from_the_launcher_gets_its_window_back_with_its_display() {
    in_turn(|folder| {
        let desk = Wayland::start(folder);
        let options = ["--in-window", "run", "--emulate", "--net=none", "--audio=none"];
        let lacuna = native_spawn(desk.lacuna().args(options));
        let is_open = |desk: &Wayland| desk.title().starts_with("Lacuna has the keyboard");
        eventually("a window is open", || is_open(&desk));
        drop(desk);
        // Any other session has given its window up after 15 seconds.
        std::thread::sleep(std::time::Duration::from_secs(20));
        ["orders", "wayland-1"].iter().for_each(|socket| _ = fs::remove_file(folder.join(socket)));
        let mut desk = Wayland::start(folder);
        eventually("it is back", || is_open(&desk));
        desk.chord(&PANIC_KEY);
        assert_eq!(lacuna.finish().status, 0);
    });
}
