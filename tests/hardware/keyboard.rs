use lacuna_lab::residue::Copies;
use lacuna_lab::usb::{self, CHORD, CONTROLLER, Held, Plugged, until_it_has};
use lacuna_lab::vfio::with_prepared;

use crate::{with_modules, without_modules};

#[test]
fn a_keyboard_that_is_passed_through_changes_sides_and_a_kill_leaves_no_key() {
    with_modules(|lab| usb::keys_change_sides_and_leave_nothing(lab, "passed", ""));
}

/// It is also the control: without the modules, that kill leaves the keys.
#[test]
#[ignore = "`make soak` runs it"]
fn on_a_stock_kernel_the_chord_works_while_the_guest_hangs_and_a_kill_returns_the_devices() {
    without_modules(|lab| {
        let _devices = [Plugged::keyboard(lab), Plugged::mouse(lab)];
        let both = format!("{}; {}", until_it_has("Keyboard"), until_it_has("Mouse"));
        let mut guest = usb::boot(lab, "hung", "--input usb --require input=scrubbed");
        usb::switch(lab);
        guest.ask(&both);
        guest.send("echo c >/proc/sysrq-trigger\n");
        guest.expect("end Kernel panic");
        usb::tap(lab, &CHORD);
        lab.sh(&both);

        usb::switch(lab);
        lab.sh(usb::UNTIL_NONE);
        let held = Held::press(lab, "hung");
        lab.sh("all=$(pgrep --cgroup /hung lacuna); kill -STOP $all; kill -KILL $all");
        lab.sh(&both);
        assert_ne!(held.copies(lab), Copies::NONE);
        held.release(lab);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_assigned_controller_changes_sides_and_a_kill_leaves_no_key() {
    with_modules(|lab| {
        with_prepared(lab, &format!("--switch {CONTROLLER}"), |address| {
            usb::keys_change_sides_and_leave_nothing(lab, "assigned", &format!("--vfio {address}"));
        });
    });
}
