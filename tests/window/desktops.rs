//! The window under GNOME Shell and KWin. Pictures of their screens stay in `target/desktops/`.

use lacuna_lab::desk::{ALT, Button, CTRL, Desk, ESCAPE, PAPER, Size};
use lacuna_lab::desktop::{Desktop, Kind};
use lacuna_lab::eventually;

use crate::files::{WL_CLIPBOARD, cross};
use crate::in_turn;
use crate::working::{SMALLER, Sitting, doctor_names};

const SCREEN: Size = [1600, 1400];
const TAB: u16 = 15;
const F: u16 = 33;

fn sitting(kind: Kind, name: &str) {
    in_turn(|folder| {
        let mut desk = Desktop::start(folder, kind, SCREEN, 2);
        doctor_names(&desk, &format!("The Wayland compositor ({name})"), "cpu");
        let mut sitting = Sitting::begin(folder, &mut desk, "cpu", [0; 2]);
        // The compositor has a say in the first size.
        sitting.first_size = sitting.desk.screenshot().size;
        sitting.desk.keep_screenshot("window");
        sitting.work();
        shortcut_leaves_no_key_down(&mut sitting);

        sitting.desk.put_pointer_aside();
        sitting.desk.chord(&[CTRL, ALT, F]);
        sitting.guest_has(SCREEN);
        eventually("the bar is the top of the screen", || {
            sitting.desk.area_of("lacuna") == Some([0, 0, SCREEN[0], SCREEN[1]])
                && sitting.has_bar(&sitting.desk.screenshot())
        });
        sitting.desk.keep_screenshot("full-screen");
        sitting.desk.chord(&[CTRL, ALT, F]);
        sitting.guest_has(SMALLER);
        sitting.picture_arrives(SMALLER);

        close_button_asks(sitting.desk);
        sitting.close();
    });
}

/// The desktop takes Tab and the release of Alt.
fn shortcut_leaves_no_key_down(sitting: &mut Sitting<Desktop>) {
    let earlier = sitting.events("keys", 1).len();
    sitting.desk.chord(&[ALT, TAB]);
    eventually("Alt is up again", || sitting.events("keys", 1)[earlier..] == [[ALT, 1], [ALT, 0]]);
    [false, true].into_iter().for_each(|has_focus| sitting.desk.set_focus(has_focus));
    eventually("it has the keyboard", || {
        sitting.desk.title().starts_with("Lacuna has the keyboard")
    });
}

/// GNOME draws no title bar, so there the button is the window's own.
fn close_button_asks(desk: &mut Desktop) {
    let [left, top, width, _] = desk.area_of("lacuna").unwrap();
    desk.point_on_screen([left + width - 17 * desk.scale(), top - 16 * desk.scale()]);
    [true, false].into_iter().for_each(|pressed| desk.set_button(Button::Left, pressed));
    eventually("it asks", || desk.screenshot().count(PAPER) > 60_000);
    desk.keep_screenshot("closing");
    desk.chord(&[ESCAPE]);
    eventually("it goes on", || desk.screenshot().count(PAPER) < 100);
}

fn files_and_text(kind: Kind) {
    in_turn(|folder| {
        let mut desk = Desktop::start(folder, kind, [1280, 900], 1);
        cross(folder, &mut desk, WL_CLIPBOARD);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_sitting_under_gnome() {
    sitting(Kind::Gnome, "GNOME");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_sitting_under_kde() {
    sitting(Kind::Kde, "KDE");
}

#[test]
#[ignore = "`make soak` runs it"]
fn files_and_text_cross_under_gnome() {
    files_and_text(Kind::Gnome);
}

#[test]
#[ignore = "`make soak` runs it"]
fn files_and_text_cross_under_kde() {
    files_and_text(Kind::Kde);
}
