//! Whole sessions whose window gets the built-in keyboard, the mouse and a touchpad through `lacuna_input`.

use lacuna_lab::experiment::{AS_TESTER, UNTIL_ERASED, kill_cgroup};
use lacuna_lab::input::{self, hand_over, node, tap, touched_forms, typed_forms, with_module};
use lacuna_lab::residue::{count_spread_in_ram, marker, search};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Lab, Process, eventually, keys, usb};

use crate::LAB;

#[derive(Clone, Copy, Debug)]
enum Ending {
    PowerOff,
    Kill(&'static str),
    KillAll,
}

const SLOW_ENDINGS: [Ending; 4] = [
    Ending::PowerOff,
    Ending::Kill("lacuna"),
    Ending::Kill("lacuna-monitor"),
    Ending::Kill("lacuna-desktop"),
];

/// A program of the host's has each device open, as a compositor would.
fn with_bystanders(lab: &Lab, case: impl FnOnce()) {
    let pids = lab.sh(
        "for it in /dev/tty1 /dev/input/event*; do sleep 9999 <$it >/dev/null 2>&1 & echo $!; done",
    );
    case();
    lab.sh(&format!("kill {}", pids.replace('\n', " ")));
}

fn boot<'a>(lab: &'a Lab, seed: &str, options: &str) -> Process<'a> {
    usb::boot_with(lab, "DISPLAY=:9", seed, &format!("--audio none --console {options}"))
}

/// The copies of each form.
fn copies(lab: &Lab, forms: &[Vec<u8>]) -> Vec<usize> {
    forms.iter().map(|form| search(lab, [form])[0].total()).collect()
}

/// The last count is of the keys' codes in any queue.
fn typed_copies(lab: &Lab, seed: &str) -> Vec<usize> {
    let codes = Vec::from_iter(input::keys(seed).into_iter().map(|(code, _)| code));
    [copies(lab, &typed_forms(seed)), vec![count_spread_in_ram(lab, &codes[..8])]].concat()
}

fn end(lab: &Lab, seed: &str, mut guest: Process, ending: Ending) {
    match ending {
        Ending::PowerOff => drop(guest.power_off()),
        Ending::KillAll => drop((lab.sh(&kill_cgroup(seed)), guest.wait())),
        Ending::Kill(process) => {
            lab.sh(&format!("pkill -KILL --cgroup /{seed} -x {process}"));
            // The session outlives its window's process.
            if process == "lacuna-desktop" {
                lab.sh(
                    "DISPLAY=:9 xdotool search --sync --onlyvisible --name 'host has the keyboard'",
                );
                guest.send("poweroff -f\n");
            }
            guest.wait();
        }
    }
    lab.sh(&format!(
        "until grep -q 'populated 0' /sys/fs/cgroup/{seed}/cgroup.events; do sleep 0.1; done"
    ));
    lab.sh(UNTIL_ERASED);
}

fn typing_leaves_nothing(lab: &Lab, seed: &str, ending: Ending) {
    let older_keys = keys::all(lab);
    let mut guest = boot(lab, seed, "--require input=sealed");
    guest.ask("{ stty -echo -icanon; exec cat; } </dev/tty1 >/tmp/typed & sleep 1");
    // The host sees these, so the guest must not.
    lab.sh("DISPLAY=:9 xdotool search --sync --onlyvisible --name 'host has' windowfocus --sync type no");
    hand_over(lab);
    input::type_and_move(lab, seed);
    let letters: String = input::keys(seed).iter().map(|key| char::from(key.1)).collect();
    let typed = "until [ $(tr -s a-z </tmp/typed | wc -c) -ge 10 ]; do sleep 0.1; done; tr -s a-z </tmp/typed | sha256sum | cut -c1-16";
    assert_eq!(guest.ask(typed).as_bytes(), marker(&letters));
    assert_ne!(typed_copies(lab, seed)[0], 0);
    let new_keys = &keys::all(lab) - &older_keys;
    assert!(new_keys.len() > 3, "the search misses the session's keys");
    end(lab, seed, guest, ending);
    assert_eq!(typed_copies(lab, seed), [0; 5], "{ending:?}");
    keys::assert_gone(lab, new_keys);
}

fn touching_leaves_nothing(lab: &Lab, seed: &str, ending: Ending) {
    let guest = boot(lab, seed, "--input private");
    hand_over(lab);
    input::touch_marker(lab, seed);
    eventually("the session has the touch", || copies(lab, &touched_forms(seed))[0] > 0);
    end(lab, seed, guest, ending);
    assert_eq!(copies(lab, &touched_forms(seed)), [0; 3], "{ending:?}");
}

#[test]
fn the_built_in_keyboard_and_mouse_are_the_default_and_a_kill_leaves_nothing_of_them() {
    LAB.with(|lab| {
        with_module(lab, || {
            with_bystanders(lab, || typing_leaves_nothing(lab, "typed", Ending::KillAll));
            // In a used queue the keys would wrap around, and the search would miss them.
            with_bystanders(lab, || {
                input::type_and_move(lab, "control");
                let found = typed_copies(lab, "control");
                assert!(!found.contains(&0), "the control: {found:?}");
                tap(lab, "ctrl+u");
            });
        });
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn no_other_ending_leaves_a_key() {
    LAB.with(|lab| {
        with_module(lab, || {
            with_bystanders(lab, || {
                for (number, ending) in SLOW_ENDINGS.into_iter().enumerate() {
                    typing_leaves_nothing(lab, &format!("typed{number}"), ending);
                }
            });
        });
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn no_ending_leaves_a_touch() {
    LAB.with(|lab| {
        with_module(lab, || {
            input::plug_touchpad(lab);
            with_bystanders(lab, || {
                for (number, ending) in
                    [Ending::KillAll].into_iter().chain(SLOW_ENDINGS).enumerate()
                {
                    touching_leaves_nothing(lab, &format!("touched{number}"), ending);
                }
                input::touch_marker(lab, "control");
                let found = copies(lab, &touched_forms("control"));
                assert!(!found.contains(&0), "the control: {found:?}");
            });
        });
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_touchpad_taps_scrolls_and_zooms_in_the_guest_until_the_window_loses_the_focus() {
    LAB.with(|lab| {
        with_module(lab, || {
            input::plug_touchpad(lab);
            assert!(node(lab, "Test").contains("event"));
            let judge = "wl-paste & until [ -r /dev/input/event0 ]; do sleep 1; done; sleep 5; exec stdbuf -oL libinput debug-events";
            let mut guest = lab.spawn(&format!(
                "{}; cd /lab/home; DISPLAY=:9 HOME=/lab/home exec {AS_TESTER} lacuna exec --net none --audio none --memory 320 --input private -- sh -c '{judge}' </dev/null",
                in_cgroup("gestures", 900)
            ));
            guest.expect("Lacuna touchpad");
            hand_over(lab);
            let stroke = |fingers: fn(i32) -> Vec<[i32; 2]>| Vec::from_iter((0..30).map(fingers));
            input::touch(lab, &stroke(|step| vec![[10_000 + 300 * step, 9000]]));
            guest.expect("POINTER_MOTION ");
            input::touch(lab, &[vec![[15_000, 9000]]]);
            guest.expect("BTN_LEFT (272) pressed");
            input::touch(lab, &stroke(|step| [12_000, 17_000].map(|x| [x, 4000 + 300 * step]).into()));
            guest.expect("POINTER_SCROLL_FINGER");
            input::touch(lab, &stroke(|step| [-1, 1].map(|side| [15_000 + side * (2000 + 250 * step), 9000 + side * 1500]).into()));
            let all = guest.expect("GESTURE_PINCH_UPDATE");
            assert!(!all.contains("POINTER_MOTION_ABSOLUTE") && !all.contains("WHEEL"), "{all}");

            lab.sh("export DISPLAY=:9; xdotool windowfocus $(xwininfo -root -int | grep -o 'id: [0-9]*' | cut -c5-)
                timeout 60 xdotool search --sync --name 'host has the keyboard'");
            lab.sh(&kill_cgroup("gestures"));
            guest.wait();
        });
    });
}
