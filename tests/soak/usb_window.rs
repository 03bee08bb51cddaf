//! `--input usb` with a window, under Xorg. Window input on the same keyboard is the control.

use lacuna_lab::desk::suit_mesa;
use lacuna_lab::experiment::kill_cgroup;
use lacuna_lab::residue::{count_spread_in_ram, marker};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::usb::{self, CHORD, Plugged, until_it_has};
use lacuna_lab::{Lab, Plan, Process, SharedLab};

use crate::stack::{CLIENT, Markers};

const HOST: Plan = Plan {
    memory_mib: 1536,
    equip: |qemu, state| {
        usb::add_controller(qemu, state);
        suit_mesa(qemu);
    },
    name: "usb-window",
    ..usb::HOST
};

fn until_title(lab: &Lab, title: &str) {
    lab.sh(&format!(
        "{CLIENT}; xdotool search --sync --onlyvisible --name '{title}' windowfocus --sync"
    ));
}

fn boot<'a>(lab: &'a Lab, input: &str) -> Process<'a> {
    lab.sh(&format!("{CLIENT}; KEYBOARD=USB\n{}", include_str!("stack.sh")));
    let mut guest = lab.spawn(&format!(
        "{CLIENT}; {}; exec lacuna run --net none --audio none --console --input {input}",
        in_cgroup(input, 1000)
    ));
    guest.enter_guest();
    guest.ask("stty -F /dev/tty1 -echo; head -n 1 /dev/tty1 >/tmp/typed &");
    guest
}

/// Types eight keys, kills the session, and returns their copies as the kernel's codes and as X11's.
fn left_after_typing(lab: &Lab, input: &'static str, mut guest: Process) -> [usize; 2] {
    // The kernel's queue holds ten keys of a USB keyboard.
    let keys = &Markers(input).keys()[..8];
    let letters: String = keys.iter().map(|key| char::from(key.1)).collect();
    for key in letters.chars().map(String::from).chain(["ret".into()]) {
        usb::tap(lab, &[&key]);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    let typed = guest.ask("wait $!; printf %s $(tr -s a-z </tmp/typed) | sha256sum | cut -c1-16");
    assert_eq!(typed.as_bytes(), marker(&letters));
    lab.sh(&kill_cgroup(input));
    guest.wait();
    let spread =
        |shift| count_spread_in_ram(lab, &Vec::from_iter(keys.iter().map(|key| key.0 + shift)));
    [spread(0), spread(8)]
}

#[test]
fn the_window_refuses_keys_and_its_chord_hands_over_a_keyboard_that_leaves_nothing() {
    SharedLab::new(HOST).with(|lab| {
        usb::with(lab, true, || {
            let _keyboard = Plugged::keyboard(lab);
            let mut guest = boot(lab, "usb");
            until_title(lab, "The host has the USB keyboard");
            usb::type_line(lab, "no");
            usb::tap(lab, &CHORD);
            until_title(lab, "Lacuna has the USB keyboard");
            guest.ask(&until_it_has("Keyboard"));
            usb::tap(lab, &CHORD);
            until_title(lab, "The host has the USB keyboard");
            guest.ask(usb::UNTIL_NONE);
            // This Xorg has no udev, so it does not see the keyboard come back.
            lab.sh(&format!("{CLIENT}; xdotool key Control_L+Alt_L"));
            until_title(lab, "Lacuna has the USB keyboard");
            guest.ask(&format!("{}; sleep 1", until_it_has("Keyboard")));
            assert_eq!(left_after_typing(lab, "usb", guest), [0; 2]);
        })
    });
}

#[test]
fn the_control_window_input_leaves_the_keys() {
    SharedLab::new(HOST).with(|lab| {
        usb::with(lab, true, || {
            let _keyboard = Plugged::keyboard(lab);
            let guest = boot(lab, "window");
            until_title(lab, "Lacuna");
            let left = left_after_typing(lab, "window", guest);
            assert!(left.iter().all(|&copies| copies > 0), "{left:?}");
        })
    });
}
