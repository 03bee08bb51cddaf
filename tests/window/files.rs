//! The review of changes, and the clipboard's keys, on each kind of display.

use std::fs;
use std::path::Path;
use std::time::Duration;

use lacuna_lab::desk::{ALT, CTRL, Desk, ENTER, ESCAPE, OFFERING, PAPER, output};
use lacuna_lab::wayland::Wayland;
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_spawn};

use crate::in_turn;

const R: u16 = 19;
const C: u16 = 46;
const V: u16 = 47;
/// The starter guest has no display server, so a file is its clipboard. `make soak` has real ones.
pub const XCLIP: &str = r#"echo 'case $2$3 in *-in) cat >/tmp/text;; primary*) cat /tmp/selected;; *) cat /tmp/text; esac' >/bin/xclip; sed -i '1i#!/bin/sh' /bin/xclip; chmod +x /bin/xclip"#;
/// Without `--type`, wl-copy 2.1 can offer garbage as the MIME type.
pub const WL_CLIPBOARD: [&str; 2] = ["wl-copy --type text/plain", "wl-paste -n"];

#[test]
fn files_and_text_cross_under_x11() {
    in_turn(|folder| {
        cross(
            folder,
            &mut X11::start(folder),
            ["xclip -selection clipboard", "timeout 5 xclip -selection clipboard -o"],
        )
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn files_and_text_cross_under_wayland() {
    in_turn(|folder| cross(folder, &mut Wayland::start(folder), WL_CLIPBOARD));
}

pub fn cross(folder: &Path, desk: &mut impl Desk, tools: [&str; 2]) {
    let downloads = folder.join("Downloads");
    fs::create_dir(&downloads).unwrap();
    let mut guest = native_spawn(desk.lacuna().args([
        "run",
        "--emulate",
        "--net=none",
        "--audio=none",
        "--console",
    ]));
    guest.enter_guest();
    guest.ask("until [ -d Host ]; do sleep 0.2; done");
    offers(&downloads, desk, &mut guest);
    clipboard(desk, &mut guest, tools);
    guest.ask("mkdir -p work/sub; echo kept >work/sub/b");
    desk.ask_to_close();
    eventually("it asks about closing", || desk.screenshot().count(PAPER) > 60_000);
    desk.chord(&[ENTER]);
    desk.answer_offer(ENTER);
    let finished = guest.finish();
    assert!(
        finished.status == 0
            && finished.errors.contains("text has crossed, so clipboard is exposed")
    );
    assert_eq!(fs::read_to_string(downloads.join("work/sub/b")).unwrap(), "kept\n");
}

fn offers(downloads: &Path, desk: &mut impl Desk, guest: &mut Process) {
    let saved = || {
        fs::read_dir(downloads)
            .unwrap()
            .map(|it| fs::read_to_string(it.unwrap().path()).unwrap())
            .collect::<Vec<_>>()
    };
    guest.send("echo first >a.txt; ! lacuna-agent offer a.txt\n");
    desk.answer_offer(ESCAPE);
    guest.expect("<end 0>");
    assert_eq!(saved(), [""; 0]);

    guest.ask("cp a.txt Host/");
    desk.answer_offer(ENTER);
    assert_eq!(fs::read_to_string(downloads.join("a.txt")).unwrap(), "first\n");

    guest.send("echo second >a.txt; lacuna-agent offer a.txt\n");
    eventually("it asks again", || desk.title() == OFFERING);
    std::thread::sleep(Duration::from_secs(2));
    // The note under the file changes. The guest's picture is dimmed, so only the list is white.
    let keeping = desk.screenshot().count([0xff; 3]);
    desk.press_until(R, |desk| desk.screenshot().count([0xff; 3]) != keeping);
    assert_eq!(saved(), ["first\n"]);
    desk.answer_offer(ENTER);
    guest.expect("<end 0>");
    assert_eq!(saved(), ["second\n"]);
}

fn clipboard(desk: &mut impl Desk, guest: &mut Process, [copy, paste]: [&str; 2]) {
    let put = |desk: &dyn Desk, text: &str| {
        assert!(
            desk.sh(&format!("printf {text} | {copy} >/dev/null 2>&1")).status().unwrap().success()
        );
        eventually("the host has the text", || output(&mut desk.sh(paste)) == text);
    };
    guest.ask(&format!("{XCLIP}; echo own >/tmp/text"));
    put(desk, "première");
    assert_eq!(guest.ask("sleep 2; cat /tmp/text"), "own");
    let ink = desk.ink_in_bar();
    desk.chord(&[CTRL, ALT, V]);
    eventually("the guest has the text", || guest.ask("cat /tmp/text") == "première");
    eventually("the bar names the clipboard too", || desk.ink_in_bar() > ink + 200);
    put(desk, "seconde");
    assert_eq!(guest.ask("sleep 2; cat /tmp/text; printf 'guest\\033s' >/tmp/text"), "première");
    assert_eq!(output(&mut desk.sh(paste)), "seconde");
    // Under GNOME, `wl-paste` takes the focus for a moment, and only the window that has it can get keys or copy.
    guest.ask("sleep 2");
    desk.chord(&[CTRL, ALT, C]);
    guest.ask("sleep 3");
    eventually("the host has the guest's text", || output(&mut desk.sh(paste)) == "guests");
    guest.ask("printf selected >/tmp/selected; sleep 2");
    desk.chord(&[CTRL, ALT, C]);
    guest.ask("sleep 3");
    eventually("the selection comes first", || output(&mut desk.sh(paste)) == "selected");
}
