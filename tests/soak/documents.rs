//! Documents, with the programs that people use: Evince under `lacuna exec`, and a file manager.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use lacuna_lab::desk::{ALT, Button, CTRL, Desk, ENTER, ESCAPE};
use lacuna_lab::desktop_guest::{CYAN, CYAN_PDF};
use lacuna_lab::wayland::Wayland;
use lacuna_lab::x11::X11;
use lacuna_lab::{eventually, native_sh, native_spawn};

const BUTTON: [u8; 3] = [0xde, 0xdd, 0xda];
const NOTE: [u8; 3] = [0xff, 0xff, 0];
const S: u16 = 31;
const V: u16 = 47;

#[test]
fn a_pdf_is_annotated_with_pasted_text_and_arrives_intact_once_the_window_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let (home, mut desk) = (folder.path(), X11::start(folder.path()));
    let original = native_sh(home, &format!("printf %b '{CYAN_PDF}' >cyan.pdf; md5sum <cyan.pdf"));
    let session = native_spawn(desk.lacuna().args([
        "exec",
        "--emulate",
        "--net=none",
        "--audio=none",
        "--",
        "evince",
        "cyan.pdf",
    ]));
    let until = |desk: &X11, what, colour, is_shown| {
        eventually(what, || (desk.screenshot().count(colour) > 3000) == is_shown)
    };
    until(&desk, "the PDF shows", CYAN, true);
    assert!(
        desk.inside("xwininfo -root").contains("Width: 900"),
        "X11's programs get a display too"
    );

    desk.point([300, 200]);
    desk.chord(&[S]);
    sleep(Duration::from_secs(10));
    desk.click(Button::Left, [300, 200]);
    until(&desk, "the note is open", NOTE, true);
    desk.chord(&[ESCAPE]);
    until(&desk, "the note is closed", NOTE, false);

    desk.run("printf noted | xclip -selection clipboard >/dev/null 2>&1");
    desk.chord(&[CTRL, ALT, V]);
    eventually("the guest has the text", || desk.inside("wl-paste -n") == "noted");
    let page = desk.screenshot().count(CYAN);
    desk.chord(&[CTRL, S]);
    eventually("it asks for a name", || desk.screenshot().count(CYAN) < page / 2);
    sleep(Duration::from_secs(30));
    desk.chord(&[CTRL, V]);
    sleep(Duration::from_secs(15));
    desk.chord(&[ENTER]);
    eventually("it is saved in the guest", || {
        desk.inside("grep -l %%EOF noted.pdf") == "noted.pdf\n"
    });
    let annotated = desk.inside("md5sum <noted.pdf");
    assert!(!home.join("noted.pdf").exists());

    desk.ask_to_close();
    eventually("it asks", || desk.screenshot().count(CYAN) == 0);
    desk.chord(&[ENTER]);
    desk.answer_offer(ENTER);
    assert_eq!(session.finish().status, 0);
    assert_eq!(
        native_sh(home, "grep -q /Annot noted.pdf; md5sum <cyan.pdf; md5sum <noted.pdf"),
        original + &annotated
    );
}

#[test]
fn a_program_follows_the_windows_size_and_its_second_window_gets_a_tab() {
    const YELLOW: [u8; 3] = [0xff, 0xff, 0];
    let folder = tempfile::tempdir().unwrap();
    let mut desk = X11::start(folder.path());
    let script = "xlogo -bg cyan -fg cyan & read -r _; xlogo -bg yellow -fg yellow & read -r _";
    let options = ["exec", "--emulate", "--net=none", "--audio=none", "--", "sh", "-c", script];
    let mut session = native_spawn(desk.lacuna().args(options));
    let shown = |desk: &X11, colour| desk.screenshot().count(colour);
    eventually("the first window shows", || shown(&desk, CYAN) > 100_000);

    desk.resize([701, 503]);
    let size = "xwininfo -root | grep Width";
    eventually("the screen has the window's size", || desk.inside(size).trim() == "Width: 701");
    session.send("\n");
    eventually("the second window shows", || shown(&desk, YELLOW) > 100_000);
    let both = desk.screenshot();
    both.keep("two-windows");
    let top = both.pixels.iter().position(|it| *it == YELLOW).unwrap() / both.size[0];
    desk.click(Button::Left, [100, top - 8]);
    eventually("its tab brings the first one back", || shown(&desk, CYAN) > 100_000);
    session.send("\n");
    desk.chord(&lacuna_lab::desk::PANIC_KEY);
    session.wait();
}

/// `arrange` puts the file manager's window where its only icon is at `icon`, beside `target`.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn drop_a_file<D: Desk>(
    folder: &Path,
    desk: &mut D,
    arrange: impl Fn(&mut D),
    confirm: impl Fn(&mut D),
    [icon, target]: [[usize; 2]; 2],
) {
    fs::create_dir(folder.join("files")).unwrap();
    fs::write(folder.join("files/é 100%.txt"), "dropped").unwrap();
    let mut guest = native_spawn(desk.lacuna().args([
        "run",
        "--emulate",
        "--net=none",
        "--audio=none",
        "--console",
    ]));
    guest.enter_guest();
    let _manager = native_spawn(&mut desk.sh("exec thunar files"));
    arrange(desk);
    eventually("the file has arrived", || {
        desk.point(icon);
        desk.set_button(Button::Left, true);
        for step in 1..=20 {
            sleep(Duration::from_millis(100));
            desk.point([0, 1].map(|axis| (icon[axis] * (20 - step) + target[axis] * step) / 20));
        }
        sleep(Duration::from_secs(1));
        desk.set_button(Button::Left, false);
        confirm(desk);
        guest.ask("sleep 3; cat Imported/*' 100%.txt' 2>/dev/null || :") == "dropped"
    });
    assert!(
        guest.power_off().errors.contains("the dropped file is in the session's folder ~/Imported")
    );
}

#[test]
fn a_file_that_is_dropped_on_the_window_arrives_under_x11() {
    let folder = tempfile::tempdir().unwrap();
    let arrange = |desk: &mut X11| {
        desk.run("xdotool windowmove $(window) 0 0; until wmctrl -r Thunar -e 0,0,0,500,400; do sleep 1; done");
    };
    drop_a_file(
        folder.path(),
        &mut X11::start(folder.path()),
        arrange,
        |_| {},
        [[212, 142], [800, 500]],
    );
}

#[test]
fn a_file_that_is_dropped_on_the_window_arrives_under_wayland() {
    let folder = tempfile::tempdir().unwrap();
    let arrange = |desk: &mut Wayland| desk.resize([2400, 1000]);
    let confirm = |desk: &mut Wayland| {
        sleep(Duration::from_secs(3));
        let enlarge = "swaymsg -s orders '[title=\"Give the session\"] fullscreen'";
        if desk.sh(enlarge).output().unwrap().status.success() {
            sleep(Duration::from_secs(2));
            assert_eq!(desk.inside("ls Imported"), "");
            // The last button's lower right corner.
            let last = desk.screenshot().pixels.iter().rposition(|it| *it == BUTTON).unwrap();
            desk.click(Button::Left, [last % 2400 - 20, last / 2400 - 20]);
        }
    };
    drop_a_file(
        folder.path(),
        &mut Wayland::start(folder.path()),
        arrange,
        confirm,
        [[1200 + 2 * 212, 2 * 142], [300, 500]],
    );
}
