//! "Open privately" from the menus of GNOME's Files and KDE's Dolphin, with a layout that only the desktop knows.

use std::thread::sleep;
use std::time::Duration;

use lacuna_lab::desk::{CTRL, Desk, ENTER, output};
use lacuna_lab::desktop::{Desktop, Kind};
use lacuna_lab::desktop_guest::{CYAN, CYAN_PDF};
use lacuna_lab::{eventually, lacuna_apart, native_sh};

const W: u16 = 17;
const RIGHT: u16 = 106;
const DOWN: u16 = 108;
const MENU: u16 = 127;

struct FileManager {
    kind: Kind,
    program: &'static str,
    id: &'static str,
    /// They lead from the selected file to the first program after its default.
    keys: &'static [u16],
    choose_german: &'static str,
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn open_privately(FileManager { kind, program, id, keys, choose_german }: FileManager) {
    let folder = tempfile::tempdir().unwrap();
    native_sh(
        folder.path(),
        &format!("mkdir papers; printf %b '{CYAN_PDF}' >'papers/-é 100% $x #1.pdf'"),
    );
    let mut desk = Desktop::start(folder.path(), kind, [1280, 900], 1);
    // The desktop's namespace has only one user, which is too few for a build.
    assert!(
        lacuna_apart(folder.path()).args(["image", "build", "desktop"]).status().unwrap().success()
    );
    assert!(desk.sh(choose_german).status().unwrap().success());
    let default = |desk: &Desktop| output(&mut desk.sh("gio mime application/pdf | head -n 1"));
    let default_before = default(&desk);
    output(desk.lacuna().args(["launcher", "install", "--emulate"]));

    // The file manager's own cache stays in the test's folder.
    let guests = lacuna_images::recipe::cache_folder().unwrap();
    desk.spawn(&format!(
        "mkdir -p .cache; ln -s '{}' .cache/lacuna; exec {program} --select $PWD/papers/*",
        guests.display()
    ));
    eventually("the file manager is open", || desk.area_of(id).is_some());
    for (index, key) in keys.iter().enumerate() {
        sleep(Duration::from_secs(if index == 0 { 10 } else { 4 }));
        desk.keep_screenshot("open-with");
        desk.chord(&[*key]);
    }
    eventually("the new window has the keyboard", || {
        desk.title().starts_with("Lacuna has the keyboard")
    });
    eventually("the PDF shows", || desk.screenshot().count(CYAN) > 40_000);
    desk.keep_screenshot("opened");

    let ink = desk.ink_in_bar();
    let layout = desk.inside("DISPLAY=:0 setxkbmap -query");
    eventually("the bar names the console too", || desk.ink_in_bar() > ink + 200);
    assert!(layout.contains("layout:     de\n") && layout.contains("nodeadkeys"), "{layout}");
    desk.chord(&[CTRL, W]);
    eventually("the session has ended", || desk.area_of("lacuna").is_none());
    assert_eq!(default(&desk), default_before);
}

#[test]
fn a_pdf_opens_privately_from_gnomes_files() {
    open_privately(FileManager {
        kind: Kind::Gnome,
        program: "nautilus",
        id: "org.gnome.Nautilus",
        keys: &[MENU, DOWN, ENTER, DOWN, DOWN, ENTER],
        choose_german: r#"gsettings set org.gnome.desktop.input-sources sources "[('xkb', 'de+nodeadkeys')]""#,
    });
}

#[test]
fn a_pdf_opens_privately_from_dolphin() {
    open_privately(FileManager {
        kind: Kind::Kde,
        program: "dolphin",
        id: "org.kde.dolphin",
        keys: &[MENU, DOWN, DOWN, RIGHT, ENTER],
        choose_german: r"printf '[Layout]\nUse=true\nLayoutList=de\nVariantList=nodeadkeys\n' >.config/kxkbrc",
    });
}
