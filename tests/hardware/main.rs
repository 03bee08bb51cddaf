//! Sessions of an ordinary user with the lab's USB devices, and with their controller.

mod keyboard;
mod refusals;
mod stick;

use lacuna_lab::{Lab, SharedLab, usb};

static LAB: SharedLab = SharedLab::new(usb::HOST);

fn with_modules(case: impl Fn(&Lab)) {
    LAB.with(|lab| usb::with(lab, true, || case(lab)));
}

fn without_modules(case: impl Fn(&Lab)) {
    LAB.with(|lab| usb::with(lab, false, || case(lab)));
}
