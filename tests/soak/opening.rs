//! "Open privately", from the launcher's entry to the saved file.

use std::fs;

use lacuna_lab::desk::{CTRL, Desk, ENTER, PAPER, output};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_sh, native_spawn};

use crate::desktop::PDF;

const NAME: &str = "-é 100% $x #1";

/// It is the only file in the folder `papers`. The result ends when Lacuna does.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn open_privately(desk: &X11) -> Process<'static> {
    output(desk.lacuna().args(["image", "build", "desktop"]));
    output(desk.lacuna().args(["launcher", "install", "--emulate"]));
    // gio returns at once, and its pipe stays open for as long as Lacuna has its copy of the journal.
    let mut launch =
        Desk::sh(desk, "exec gio launch .local/share/applications/zz-lacuna-open.desktop papers/*");
    let cache = lacuna_images::recipe::cache_folder().unwrap().with_file_name("");
    native_spawn(launch.env("XDG_CACHE_HOME", cache))
}

fn inside(desk: &X11, script: &str) -> String {
    output(desk.lacuna().args(["shell", "--", "sh", "-c", script]))
}

#[test]
fn a_pdf_shows_with_no_network_and_closing_its_viewer_ends_the_session_unasked() {
    let folder = tempfile::tempdir().unwrap();
    native_sh(folder.path(), &format!("mkdir papers; printf %b '{PDF}' >'papers/{NAME}.pdf'"));
    let mut desk = X11::start(folder.path());
    let lacuna = open_privately(&desk);
    eventually("the PDF shows", || desk.screenshot().count([0, 0xff, 0xff]) > 40_000);
    assert_eq!(inside(&desk, "ls /sys/class/net"), "lo\n");
    desk.chord(&[CTRL, 17]);
    assert_eq!(lacuna.finish().errors, "");
}

#[test]
fn with_a_checkpoint_a_pdf_shows_in_a_guest_that_had_booted_before() {
    let folder = tempfile::tempdir().unwrap();
    native_sh(folder.path(), &format!("mkdir papers; printf %b '{PDF}' >papers/a.pdf"));
    let mut desk = X11::start(folder.path());
    output(desk.lacuna().args(["checkpoint", "create", "desk", "--desktop", "--emulate"]));
    let lacuna = open_privately(&desk);
    eventually("the PDF shows", || desk.screenshot().count([0, 0xff, 0xff]) > 40_000);
    // It keeps the card that it had, which has no cable now.
    assert_eq!(inside(&desk, "ip route; sudo dmesg | grep -c 'machine fork'"), "1\n");
    // The journal's folder has the ID that the guest booted with.
    let ids = "cmp /etc/machine-id /var/lib/dbus/machine-id && sudo journalctl -qn 1 | wc -l
        ls /run/log/journal | grep -vc $(cat /etc/machine-id)";
    assert_eq!(inside(&desk, ids), "1\n1\n");
    let sizes = "DISPLAY=:0 xrandr | grep -F '*'";
    eventually("it has the window's size", || inside(&desk, sizes).contains("*+"));
    desk.chord(&[CTRL, 17]);
    assert_eq!(lacuna.finish().errors, "");
}

#[test]
fn an_edited_text_is_offered_on_closing_and_is_saved_beside_the_original() {
    let folder = tempfile::tempdir().unwrap();
    let original = folder.path().join(format!("papers/{NAME}.txt"));
    native_sh(folder.path(), &format!("mkdir papers; printf 'text\n' >'papers/{NAME}.txt'"));
    let mut desk = X11::start(folder.path());
    let lacuna = open_privately(&desk);
    eventually("the editor fills the screen", || desk.screenshot().count([0xff; 3]) > 300_000);
    for chord in [&[30][..], &[CTRL, 31]] {
        desk.chord(chord);
    }
    eventually("it is saved in the guest", || inside(&desk, "cat Imported/*").starts_with("atext"));
    assert_eq!(fs::read_to_string(&original).unwrap(), "text\n");
    eventually("no later window is maximized", || inside(&desk, "ls .config/openbox").is_empty());

    desk.ask_to_close();
    eventually("it asks", || desk.screenshot().count(PAPER) > 60_000);
    desk.chord(&[ENTER]);
    desk.answer_offer(ENTER);
    assert_eq!(lacuna.finish().errors, "");
    let saved = [original.clone(), original.with_file_name(format!("{NAME} (2).txt"))];
    assert_eq!(
        saved.map(|it| fs::read_to_string(it).unwrap().trim_end().to_owned()),
        ["text", "atext"]
    );
}
