//! The other ways in which a session loses a keyboard that was passed through.

use lacuna_lab::experiment::AS_TESTER;
use lacuna_lab::residue::Copies;
use lacuna_lab::usb::{self, Held, Plugged, until_it_has};
use lacuna_lab::{Lab, Process, SharedLab};

static LAB: SharedLab = SharedLab::new(lacuna_lab::Plan { name: "usb-keyboard", ..usb::HOST });

fn boot_with_keyboard<'a>(lab: &'a Lab, cgroup: &str) -> Process<'a> {
    let mut guest = usb::boot(lab, cgroup, "--input usb --require input=scrubbed");
    usb::switch(lab);
    guest.ask(&until_it_has("Keyboard"));
    guest
}

#[test]
fn on_a_stock_kernel_a_stop_or_the_monitors_death_leaves_no_key() {
    LAB.with(|lab| {
        usb::with(lab, false, || {
            let _keyboard = Plugged::keyboard(lab);
            let endings = [
                ("stop", &*format!("{AS_TESTER} lacuna stop")),
                ("death", "kill -KILL $(pidof lacuna-monitor)"),
            ];
            for (seed, ending) in endings {
                let mut guest = boot_with_keyboard(lab, seed);
                let held = Held::press(lab, seed);
                lab.sh(ending);
                guest.wait();
                lab.sh(&until_it_has("Keyboard"));
                assert_eq!(held.copies(lab), Copies::NONE);
                held.release(lab);
            }
        })
    });
}

#[test]
fn unplugging_the_keyboard_returns_the_mouse_and_the_panic_key_ends_the_session() {
    LAB.with(|lab| {
        usb::with(lab, true, || {
            let (keyboard, _mouse) = (Plugged::keyboard(lab), Plugged::mouse(lab));
            let mut guest = boot_with_keyboard(lab, "unplugged");
            guest.ask(&until_it_has("Mouse"));
            drop(keyboard);
            lab.sh(&until_it_has("Mouse"));

            let _keyboard = Plugged::keyboard(lab);
            usb::switch(lab);
            guest.ask(&until_it_has("Keyboard"));
            usb::tap(lab, &["ctrl", "alt", "shift", "backspace"]);
            assert_eq!(guest.wait(), 0);
            lab.sh(&format!("{}; {}", until_it_has("Keyboard"), until_it_has("Mouse")));
        })
    });
}

#[test]
fn a_capture_that_begins_later_takes_the_keyboard_from_the_session() {
    LAB.with(|lab| {
        usb::with(lab, true, || {
            let _keyboard = Plugged::keyboard(lab);
            let guest = boot_with_keyboard(lab, "captured");
            let mut capture = lab.spawn(
                "/emulated/busybox modprobe usbmon; exec 3</dev/usbmon0; echo begun; read -r line",
            );
            capture.expect("begun");
            usb::tap(lab, &["a"]);
            lab.sh(&until_it_has("Keyboard"));
            capture.send("\n");
            capture.finish();
            let errors = guest.power_off().errors;
            assert!(errors.contains("a capture has begun on its bus"), "{errors}");
        })
    });
}
