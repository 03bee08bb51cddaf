//! The lab's PS/2 keyboard and mouse, a touchpad, and `lacuna_input`.

use lacuna_verify::input_markers::{self as markers, PREPARE};
pub use lacuna_verify::input_markers::{keys, touched_forms, typed_forms};
use lacuna_verify::machine_control::set_keys;
use lacuna_verify::scripts::UNTIL_ERASED;

use crate::{Lab, must};

/// The case must cause no warning, and must leave the module free to unload.
pub fn with_module<T>(lab: &Lab, case: impl FnOnce() -> T) -> T {
    lab.sh(&format!("[ -e /dev/lacuna ] || load-modules; dmesg -C\n{PREPARE}"));
    let result = case();
    lab.sh(&format!(
        "[ ! -p /tmp/pad ] || {{ kill $(cat /tmp/pad.pid); rm /tmp/pad; }}; {UNTIL_ERASED}
        timeout 20 sh -c 'until /emulated/busybox rmmod lacuna_input; do sleep 0.2; done'
        ! dmesg | grep -A 30 -e WARNING -e BUG"
    ));
    result
}

/// The evdev node of the device that has this in its name.
pub fn node(lab: &Lab, name: &str) -> String {
    lab.sh(&format!(
        "echo /dev/input/$(grep -l '{name}' /sys/class/input/event*/device/name | cut -d / -f 5)"
    ))
}

/// By QEMU's names, as in `ctrl+alt`.
pub fn tap(lab: &Lab, chord: &str) {
    must(markers::tap(&lab.0, &Vec::from_iter(chord.split('+'))));
}

pub fn set(lab: &Lab, chord: &str, down: bool) {
    must(set_keys(&lab.0, &Vec::from_iter(chord.split('+')), down));
}

pub fn hand_over(lab: &Lab) {
    must(markers::hand_over(&lab.0));
}

pub fn type_and_move(lab: &Lab, seed: &str) {
    must(markers::type_and_move(&lab.0, seed));
}

pub fn plug_touchpad(lab: &Lab) {
    must(markers::plug_touchpad(&lab.0));
}

pub fn touch(lab: &Lab, frames: &[Vec<[i32; 2]>]) {
    must(markers::touch(&lab.0, frames));
}

pub fn touch_marker(lab: &Lab, seed: &str) {
    must(markers::touch_marker(&lab.0, seed));
}
