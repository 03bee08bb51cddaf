//! Each ordinary ending of the desktop guest reaches the review of changes.

use std::fs;

use lacuna_lab::desk::{Button, CTRL, Desk, ENTER, OFFERING, PAPER, output};
use lacuna_lab::desktop_guest::CYAN;
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_sh, native_spawn};

const WALLPAPER: [u8; 3] = [0x24, 0x40, 0x4f];
const WHITE: [u8; 3] = [0xff; 3];
/// "abc", as Poppler writes it.
const TYPED: &str = "feff006100620063";
/// One cyan page, with a large text field.
const FORM: &str = "%PDF-1.4\\n1 0 obj<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[5 0 R]/DA(/Helv 12 Tf 0 g)>>>>endobj \
    2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj \
    3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 500 500]/Contents 4 0 R/Annots[5 0 R]>>endobj \
    4 0 obj<</Length 25>>stream\\n0 1 1 rg 0 0 500 500 re f\\nendstream endobj \
    5 0 obj<</Type/Annot/Subtype/Widget/FT/Tx/T(name)/Rect[50 300 450 450]/F 4/P 3 0 R>>endobj\\ntrailer<</Root 1 0 R>>";

fn start(desk: &X11, arguments: &[&str]) -> Process<'static> {
    output(desk.lacuna().args(["image", "build", "desktop"]));
    native_spawn(desk.lacuna().args(arguments).args(["--emulate", "--net=none", "--audio=none"]))
}

fn close_the_window(desk: &mut X11) {
    desk.ask_to_close();
    eventually("it asks about closing", || desk.screenshot().count(PAPER) > 60_000);
    desk.chord(&[ENTER]);
}

#[test]
fn closing_the_window_lets_a_viewer_save_a_half_filled_form_beside_its_original() {
    let folder = tempfile::tempdir().unwrap();
    let original =
        native_sh(folder.path(), &format!("printf %b '{FORM}' >form.pdf; md5sum <form.pdf"));
    let mut desk = X11::start(folder.path());
    let lacuna = start(&desk, &["open", "form.pdf"]);
    eventually("the form shows", || desk.screenshot().count(CYAN) > 100_000);
    eventually("its field is open", || {
        desk.click(Button::Left, [500, 200]);
        std::thread::sleep(std::time::Duration::from_secs(10));
        let shown = desk.screenshot();
        shown.count(CYAN) > 100_000 && shown.count(WHITE) > 60_000
    });
    let empty = desk.screenshot().count(WHITE);
    [30, 48, 46, 50, 50, 50, 50, 50, 50, 50, 50].iter().for_each(|code| desk.chord(&[*code]));
    eventually("it has the text", || desk.screenshot().count(WHITE) < empty - 80);
    close_the_window(&mut desk);
    // Evince offers a copy, then a name for it, and then asks whether to replace the guest's file.
    desk.press_until(ENTER, |desk| {
        desk.title() == OFFERING || !desk.inside(&format!("grep -rl {TYPED} Imported")).is_empty()
    });
    desk.answer_offer(ENTER);
    assert_eq!(lacuna.finish().status, 0);
    let check = format!("grep -qa {TYPED} 'form (2).pdf'; md5sum <form.pdf");
    assert_eq!(native_sh(folder.path(), &check), original);
}

#[test]
fn documents_outlast_a_log_out_and_are_reviewed_at_a_power_off() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("Downloads")).unwrap();
    let mut desk = X11::start(folder.path());
    let lacuna = start(&desk, &["run", "--desktop"]);
    let is_up = |desk: &X11| desk.screenshot().count(WALLPAPER) > 100_000;
    eventually("the desktop is up", || is_up(&desk));
    desk.inside(
        "mkdir -p Documents; echo kept >Documents/letter; until openbox --exit; do sleep 1; done",
    );
    eventually("it has logged out", || !is_up(&desk));
    eventually("it has logged in again", || is_up(&desk));
    desk.inside("sudo systemctl poweroff");
    desk.answer_offer(ENTER);
    assert_eq!(lacuna.finish().status, 0);
    assert_eq!(
        native_sh(folder.path(), "grep -r . Downloads"),
        "Downloads/Documents/letter:kept\n"
    );
}

#[test]
fn closing_the_desktops_window_closes_its_programs_and_reviews_their_documents() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("Downloads")).unwrap();
    let mut desk = X11::start(folder.path());
    let lacuna = start(&desk, &["run", "--desktop"]);
    eventually("the desktop is up", || desk.screenshot().count(WALLPAPER) > 100_000);
    desk.inside("echo text >note; setsid mousepad note >/dev/null 2>&1 &");
    eventually("the editor shows", || desk.screenshot().count(WHITE) > 100_000);
    for chord in [&[30][..], &[CTRL, 31], &[48]] {
        desk.chord(chord);
    }
    eventually("part of it is saved", || desk.inside("cat note").starts_with("atext"));
    close_the_window(&mut desk);
    desk.press_until(ENTER, |desk| desk.inside("cat note").starts_with("abtext"));
    desk.answer_offer(ENTER);
    assert_eq!(lacuna.finish().status, 0);
    assert_eq!(native_sh(folder.path(), "grep -r . Downloads"), "Downloads/note:abtext\n");
}
