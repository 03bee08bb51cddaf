//! A session as a new user meets it: its start, and the bar's commands. Pictures stay in `target/bar/`.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use lacuna_lab::desk::{ALT, Button, CTRL, Desk, ENTER, ESCAPE, OFFERING, PAPER, output};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_spawn, release_folder};

use crate::files::XCLIP;
use crate::in_turn;

const O: u16 = 24;
const S: u16 = 31;
const L: u16 = 38;
const C: u16 = 46;
const V: u16 = 47;
const F7: u16 = 65;
const CHOOSER: &str = "Send a file to the session";
const CONFIRMED: [u8; 3] = [0xcf, 0xe2, 0xff];

fn sees(desk: &X11, name: &str, colour: [u8; 3], least: usize) {
    eventually(name, || desk.screenshot().count(colour) > least);
    let folder = release_folder().with_file_name("bar");
    fs::create_dir_all(&folder).unwrap();
    let keep = "xwd -silent -id $(window) | xwdtopnm -quiet | pnmtopng -quiet";
    fs::write(folder.join(format!("{name}.png")), desk.sh(keep).output().unwrap().stdout).unwrap();
}

fn no_dialog(desk: &X11) {
    eventually("the dialog is gone", || desk.screenshot().count(PAPER) < 100);
}

fn confirms(desk: &X11, name: &str) {
    sees(desk, name, CONFIRMED, 1000);
    eventually("the confirmation goes", || desk.screenshot().count(CONFIRMED) < 100);
}

/// Lacuna's dialogs take a key only after a pause.
fn answer(desk: &mut X11, code: u16) {
    sleep(Duration::from_secs(2));
    desk.chord(&[code]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_window_explains_its_start_and_each_command_of_its_bar_works() {
    in_turn(|folder| {
        let mut desk = X11::start(folder);
        desk.run("mkdir Documents Downloads; echo sent >letter.txt; printf '\\211PNG' >picture");
        desk.run("touch 报告.pdf 보고서.pdf 'דוח שנתי.pdf' 'تقرير سنوي (2).pdf' รายงานน้ำ.pdf रिपोर्ट.pdf அறிக்கை.pdf");
        let options = ["run", "--emulate", "--net=none", "--audio=none", "--console"];
        let mut guest = native_spawn(desk.lacuna().args(options));
        sees(&desk, "starting", PAPER, 60_000);
        guest.enter_guest();
        guest.ask(&format!("{XCLIP}; until [ -d Host ]; do sleep 0.2; done"));
        no_dialog(&desk);
        let listed = output(desk.lacuna().arg("list"));
        assert!(listed.contains(" none         not private  starter guest"), "{listed}");

        send_a_file(&mut desk, &mut guest);
        desk.run("xclip -selection clipboard -target image/png picture >/dev/null 2>&1");
        desk.chord(&[CTRL, ALT, V]);
        confirms(&desk, "pasted");
        assert_eq!(guest.ask("od -An -tx1 /tmp/text").trim(), "89 50 4e 47");
        save_early(folder, &mut desk, &mut guest);

        desk.resize([500, 400]);
        eventually("it is narrow", || desk.screenshot().size == [500, 400]);
        sleep(Duration::from_secs(1));
        desk.click(Button::Left, [490, 12]);
        sees(&desk, "menu", PAPER, 60_000);
        desk.chord(&[ESCAPE]);
        no_dialog(&desk);
        desk.resize([990, 600]);
        eventually("it is wide", || desk.screenshot().size == [990, 600]);
        sleep(Duration::from_secs(1));
        desk.click(Button::Left, [980, 12]);
        sees(&desk, "ending", PAPER, 60_000);
        desk.chord(&[ENTER]);
        desk.answer_offer(ENTER);
        assert_eq!(guest.finish().status, 0);
        assert_eq!(fs::read_to_string(folder.join("Downloads/later")).unwrap(), "kept\n");
    });
}

fn send_a_file(desk: &mut X11, guest: &mut Process) {
    let session = desk.process();
    desk.chord(&[CTRL, ALT, O]);
    eventually("the chooser opens", || desk.title() == CHOOSER);
    assert_ne!(desk.process(), session);
    sees(desk, "chooser", PAPER, 20_000);
    answer(desk, L);
    desk.chord(&[ENTER]);
    confirms(desk, "sent");
    assert_eq!(guest.ask("cat Imported/letter.txt"), "sent");
}

/// What is left out must come back at the end.
fn save_early(folder: &Path, desk: &mut X11, guest: &mut Process) {
    desk.chord(&[CTRL, ALT, S]);
    confirms(desk, "unchanged");
    guest.ask("echo first >early");
    desk.chord(&[CTRL, ALT, S]);
    eventually("it lists the change", || desk.title() == OFFERING);
    [C, F7, L, ENTER].into_iter().for_each(|code| answer(desk, code));
    sees(desk, "copy", PAPER, 20_000);
    desk.chord(&[ENTER]);
    confirms(desk, "saved");
    assert_eq!(fs::read_to_string(folder.join("Downloads/l/early")).unwrap(), "first\n");

    guest.ask("echo kept >later");
    desk.chord(&[CTRL, ALT, S]);
    desk.answer_offer(ESCAPE);
    assert!(!folder.join("Downloads/later").exists());
}
