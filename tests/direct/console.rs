//! As root on a bare virtual terminal, with no logind.

use lacuna_lab::experiment::{UNTIL_ERASED, kill_cgroup};
use lacuna_lab::input::{self, tap};
use lacuna_lab::residue::{Copies, search};
use lacuna_lab::seat::{self, LOAD_MODULES, START_CONSOLE, Screenshot, search_pixels};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Lab, Process, SharedLab, eventually, keys};

use crate::{HOST, command, display_level, show_marker, type_to_guest};

static LAB: SharedLab = SharedLab::new(HOST);

const BAR: [u8; 3] = [0x10; 3];
const ASKING_BAR: [u8; 3] = [0x1c, 0x71, 0xd8];

fn on_console(case: impl Fn(&Lab)) {
    LAB.with(|lab| {
        lab.sh(&format!("{START_CONSOLE}; {LOAD_MODULES}; dmesg -C"));
        Screenshot::once(lab, "console", Screenshot::shows_console);
        case(lab);
        assert_eq!(lab.kernel_warnings(), "");
    });
}

pub fn start<'a>(lab: &'a Lab, seed: &str) -> Process<'a> {
    let mut guest = lab.spawn(&format!("{}; exec {}", in_cgroup(seed, 600), command()));
    guest.enter_guest();
    show_marker(lab, &mut guest, seed);
    guest
}

/// Returns what is left of the picture, once the console is back.
fn picture_after(lab: &Lab, seed: &str, end: impl Fn(Process)) -> [Copies; 2] {
    let guest = start(lab, seed);
    assert!(search_pixels(lab, seed).iter().all(|copies| copies.ram > 10_000));
    end(guest);
    lab.sh(UNTIL_ERASED);
    let left = search_pixels(lab, seed);
    Screenshot::once(lab, "console", Screenshot::shows_console);
    left
}

pub fn kill_all(lab: &Lab, seed: &str, mut guest: Process) {
    lab.sh(&kill_cgroup(seed));
    guest.wait();
}

#[test]
fn a_kill_of_every_process_leaves_no_pixel_or_key_and_without_the_module_pixels_stay() {
    on_console(|lab| {
        assert_eq!(display_level(lab), "sealed");
        let older = keys::all(lab);
        let left = picture_after(lab, "killed", |mut guest| {
            type_to_guest(lab, &mut guest, "hello");
            input::type_and_move(lab, "killed");
            let typed = input::typed_forms("killed");
            eventually("the guest has the letters", || search(lab, [&typed[0]])[0].ram > 0);
            let found = &keys::all(lab) - &older;
            assert!(found.len() >= 3, "the search misses the keys of the stream");
            kill_all(lab, "killed", guest);
            assert!(typed.iter().all(|form| search(lab, [form]) == [Copies::NONE]));
            keys::assert_gone(lab, found);
        });
        assert_eq!(left, [Copies::NONE; 2]);

        lab.sh("/emulated/busybox rmmod lacuna_display");
        assert_eq!(display_level(lab), "scrubbed");
        let [guests, shown] = picture_after(lab, "control", |it| kill_all(lab, "control", it));
        assert!(guests == Copies::NONE && shown.ram > 0, "{guests:?} {shown:?}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn no_other_ending_leaves_a_pixel() {
    on_console(|lab| {
        let kill = |name: &'static str| {
            move |mut guest: Process| {
                lab.sh(&format!(
                    "kill -KILL $(pgrep -nx {name}); while pgrep -x 'lacuna-(monitor|desktop)'; do sleep 0.1; done"
                ));
                guest.wait();
            }
        };
        let panic_key = |mut guest: Process| {
            tap(lab, "ctrl+alt+shift+backspace");
            assert_eq!(guest.wait(), 0);
        };
        let left = [
            picture_after(lab, "power-off", |guest| drop(guest.power_off())),
            picture_after(lab, "panic-key", panic_key),
            picture_after(lab, "monitor", kill("lacuna-monitor")),
            picture_after(lab, "warden", kill("lacuna")),
        ];
        assert_eq!(left, [[Copies::NONE; 2]; 4]);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_killed_desktop_process_is_replaced_and_leaves_no_pixel_even_on_a_stock_kernel() {
    on_console(|lab| {
        let replace = |seed: &'static str| {
            picture_after(lab, seed, move |mut guest| {
                let old = lab.sh("pgrep -x lacuna-desktop");
                lab.sh(&format!(
                    "kill -KILL {old}; until pgrep -x lacuna-desktop | grep -qvx {old}; do sleep 0.1; done"
                ));
                Screenshot::once(lab, seed, |screen| screen.shows_marker(seed));
                type_to_guest(lab, &mut guest, "again");
                guest.power_off();
            })
        };
        assert_eq!(replace("desktop"), [Copies::NONE; 2]);
        lab.sh("/emulated/busybox rmmod $(ls /sys/module/lacuna_core/holders) lacuna_core");
        assert_eq!(replace("stock"), [Copies::NONE; 2]);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_chord_switches_away_and_blanks_and_a_monitor_mirrors() {
    on_console(|lab| {
        let mut guest = start(lab, "switch");
        let shown = || search_pixels(lab, "switch")[1].ram;
        let whole = shown();
        tap(lab, "ctrl+alt+f3");
        seat::wait_for_terminal(lab, "tty3");
        Screenshot::once(lab, "away", |screen| screen.share_of([0; 3]) > 0.99);
        assert!(shown() < whole / 100, "the screen's buffer is zeroed");
        // This time it is the kernel's console that takes the chord.
        tap(lab, "ctrl+alt+f1");
        Screenshot::once(lab, "back", |screen| screen.shows_marker("switch"));
        type_to_guest(lab, &mut guest, "back");

        let plug = |status| {
            lab.sh(&format!(
                "cd /sys/class/drm; echo {status} >card0-Virtual-2/status; echo change >card0/uevent"
            ))
        };
        plug("on");
        eventually("the monitor mirrors", || {
            [0, 1]
                .iter()
                .all(|&head| Screenshot::of_head(lab, "mirror", head).shows_marker("switch"))
        });
        plug("detect");
        guest.power_off();
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_brightness_keys_work_and_the_review_has_a_bar_that_the_guest_cannot_draw() {
    on_console(|lab| {
        let mut guest = lab.spawn(&format!(
            r#"mkdir -p /tmp/light/panel /tmp/saved; cd /tmp/light/panel; echo 500 >brightness; echo 1000 >max_brightness
            cd /tmp/saved; exec unshare -m sh -c "mount --bind /tmp/light /sys/class/backlight; HOME=/tmp/saved exec {}""#,
            command()
        ));
        guest.enter_guest();
        let screen = show_marker(lab, &mut guest, "review");
        assert_eq!(screen.pixels[0], BAR);

        let _keys = crate::drivers::press_on_new_device(lab, "1:225", "1 225 1; 1 225 0");
        lab.sh(
            "timeout 60 sh -c 'until grep -qx 550 /tmp/light/panel/brightness; do sleep 0.1; done'",
        );

        guest.ask("echo words >~/letter");
        tap(lab, "ctrl+alt+q");
        Screenshot::once(lab, "closing", |screen| !screen.shows_marker("review"));
        eventually("the review is shown", || {
            tap(lab, "ret");
            std::thread::sleep(std::time::Duration::from_secs(5));
            Screenshot::take(lab, "reviewing").pixels[0] == ASKING_BAR
        });
        eventually("the file is saved", || {
            tap(lab, "ret");
            lab.sh("sleep 2; find /tmp/saved -name letter -exec cat {} +") == "words"
        });
        assert_eq!(guest.wait(), 0);
    });
}
