//! Sessions of an ordinary user with the lab's keyboards, its USB devices, and their controller.

mod input_module;
mod keyboard;
mod private_input;
mod refusals;
mod stick;

use lacuna_lab::{Lab, Plan, SharedLab, usb};

static LAB: SharedLab = SharedLab::new(Plan {
    equip: |qemu, state| {
        usb::add(qemu, state);
        qemu.args(["-audiodev", "none,id=silence"]);
    },
    ..usb::HOST
});

fn with_modules(case: impl Fn(&Lab)) {
    LAB.with(|lab| usb::with(lab, true, || case(lab)));
}

fn without_modules(case: impl Fn(&Lab)) {
    LAB.with(|lab| usb::with(lab, false, || case(lab)));
}
