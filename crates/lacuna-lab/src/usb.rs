//! USB for the lab: an xHCI controller in a slot of its own, and devices that a test plugs into it.

use std::fs;
use std::path::Path;
use std::process::Command;

use lacuna_verify::machine_control::marked_keys;
pub use lacuna_verify::scripts::until_it_has;
use serde_json::{Value, json};

use crate::experiment::{AS_TESTER, FILL, kill_cgroup};
use crate::machine_control::{self, ask};
use crate::residue::{Copies, marker, marker_in_guest, search};
use crate::stress::in_cgroup;
use crate::{Lab, Plan, Process, eventually, keys, must};

pub const CONTROLLER: &str = "0000:01:00.0";
pub const STICK: &str = "46f4:0001";
/// A script that waits until the drivers have no USB keyboard or mouse.
pub const UNTIL_NONE: &str = "while grep -q USB /proc/bus/input/devices; do sleep 0.1; done";
pub const CHORD: [&str; 2] = ["ctrl", "alt"];

pub const HOST: Plan = Plan {
    with_lacuna_modules: true,
    modules: "xhci-pci usbhid hid-generic usb-storage sd_mod evdev usbmon psmouse uhid uinput hid-multitouch vfio-pci vfio_iommu_type1",
    kernel_options: "intel_iommu=on",
    equip: add,
    ..Plan::named("usb")
};

/// For [`Plan::equip`].
pub fn add(qemu: &mut Command, state: &Path) {
    qemu.args(["-device", "intel-iommu,intremap=on,caching-mode=on"]);
    add_controller(qemu, state);
}

/// The same, without the IOMMU.
pub fn add_controller(qemu: &mut Command, state: &Path) {
    machine_control::add(qemu, state);
    qemu.args([
        "-device",
        "pcie-root-port,id=slot1,chassis=1",
        "-device",
        "qemu-xhci,id=usb,bus=slot1",
    ]);
}

/// Starts the host's drivers, and gives every user each USB device, as a udev rule would. With
/// `has_modules`, Lacuna's are loaded, and otherwise none is. The case must cause no warning.
pub fn with<T>(lab: &Lab, has_modules: bool, case: impl FnOnce() -> T) -> T {
    let modules = match has_modules {
        true => {
            "[ -e /dev/lacuna ] || load-modules
            [ -d /sys/module/lacuna_usb ] || busybox insmod $STATE/lacuna/lacuna_usb.ko"
        }
        false => {
            "[ ! -d /sys/module/lacuna_usb ] || busybox rmmod lacuna_usb
            [ ! -e /dev/lacuna ] || unload-modules"
        }
    };
    lab.sh(&format!(
        "PATH=/emulated:$PATH; busybox modprobe -a xhci-pci usbhid hid-generic usb-storage sd_mod evdev
        {modules}; dmesg -C"
    ));
    let result = case();
    lab.sh("! dmesg | grep -A 30 -e WARNING -e BUG");
    result
}

/// Dropping it pulls it out.
pub struct Plugged<'a> {
    lab: &'a Lab,
    kind: &'static str,
    port: u8,
}

impl<'a> Plugged<'a> {
    /// `kind` is QEMU's name, without `usb-`.
    pub fn new(lab: &'a Lab, kind: &'static str, port: u8, mut properties: Value) -> Self {
        let count = || lab.sh("ls /sys/bus/usb/devices/*/bConfigurationValue | wc -l");
        let before = count();
        properties["driver"] = format!("usb-{kind}").into();
        (properties["id"], properties["port"]) =
            (format!("port{port}").into(), port.to_string().into());
        properties["bus"] = "usb.0".into();
        ask(lab, "device_add", properties);
        eventually("the host finds the device", || count() != before);
        lab.sh("until grep -qs . /sys/bus/usb/devices/?-?/bConfigurationValue; do sleep 0.1; done; chmod 666 /dev/bus/usb/*/*");
        Self { lab, kind, port }
    }

    pub fn keyboard(lab: &'a Lab) -> Self {
        let keyboard = Self::new(lab, "kbd", 1, json!({}));
        lab.sh(&until_it_has("Keyboard"));
        keyboard
    }

    pub fn mouse(lab: &'a Lab) -> Self {
        let mouse = Self::new(lab, "mouse", 2, json!({}));
        lab.sh(&until_it_has("Mouse"));
        mouse
    }

    /// Its bytes are the file `stick` of the lab's state.
    pub fn stick(lab: &'a Lab) -> Self {
        let file = json!({ "driver": "file", "filename": "stick", "node-name": "stick" });
        ask(lab, "blockdev-add", file);
        Self::new(lab, "storage", 3, json!({ "drive": "stick" }))
    }
}

impl Drop for Plugged<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        ask(self.lab, "device_del", json!({ "id": format!("port{}", self.port) }));
        self.lab.sh(&format!(
            "while ls /sys/bus/usb/devices | grep -qx '.-{}'; do sleep 0.1; done",
            self.port
        ));
        if self.kind == "storage" {
            ask(self.lab, "blockdev-del", json!({ "node-name": "stick" }));
        }
    }
}

fn set_keys(lab: &Lab, keys: &[impl AsRef<str>], down: bool) {
    must(lacuna_verify::machine_control::set_keys(&lab.0, keys, down));
}

pub fn tap(lab: &Lab, keys: &[&str]) {
    [true, false].into_iter().for_each(|down| set_keys(lab, keys, down));
}

/// Up to seven letters, and Enter.
pub fn type_line(lab: &Lab, word: &str) {
    word.chars().map(String::from).chain(["ret".into()]).for_each(|key| tap(lab, &[&key]));
}

/// A script for the host or a guest. Each line that is typed afterwards is one of the file `typed`.
pub const LISTEN: &str = "stty -F /dev/tty1 -echo; exec 7</dev/tty1; : >/tmp/typed; cat <&7 >>/tmp/typed 2>&1 & exec 7<&-";

/// A script that waits for a word, and prints all so far. A stalled emulator makes keys repeat.
pub fn typed_up_to(word: &str) -> String {
    format!(
        "until tr -s a-z </tmp/typed | grep -q {word}; do sleep 0.1; done; echo $(tr -s a-z </tmp/typed)"
    )
}

/// The starter guest of an ordinary user, in a new cgroup.
pub fn boot<'a>(lab: &'a Lab, cgroup: &str, options: &str) -> Process<'a> {
    boot_with(lab, "", cgroup, options)
}

pub fn boot_with<'a>(lab: &'a Lab, variables: &str, cgroup: &str, options: &str) -> Process<'a> {
    let mut guest = lab.spawn(&format!(
        "{}; ulimit -l unlimited; {variables} exec {AS_TESTER} lacuna run --net none --memory 192 {options}",
        in_cgroup(cgroup, 500)
    ));
    guest.enter_guest();
    guest
}

pub fn switch(lab: &Lab) {
    lab.sh(&format!("{AS_TESTER} lacuna switch"));
}

/// Six keys in an order of the seed's own. While they are down, one report has them all.
pub struct Held {
    keys: Vec<String>,
    report: Vec<u8>,
}

impl Held {
    pub fn press(lab: &Lab, seed: &str) -> Self {
        let (keys, report) = marked_keys(seed);
        let held = Self { keys, report };
        assert_eq!(held.copies(lab), Copies::NONE, "the marker is there by chance");
        held.set(lab, true);
        eventually("the report is in RAM", || held.copies(lab).ram > 0);
        held
    }

    fn set(&self, lab: &Lab, down: bool) {
        set_keys(lab, &self.keys, down);
    }

    pub fn copies(&self, lab: &Lab) -> Copies {
        search(lab, [&self.report])[0]
    }

    pub fn release(self, lab: &Lab) {
        self.set(lab, false);
    }
}

/// Kills the session in the cgroup `seed` while keys are down, and returns the copies of their report.
fn held_keys_after_a_kill(lab: &Lab, seed: &str, mut guest: Process) -> Copies {
    let held = Held::press(lab, seed);
    lab.sh(&kill_cgroup(seed));
    guest.wait();
    lab.sh(&until_it_has("Keyboard"));
    let left = held.copies(lab);
    held.release(lab);
    left
}

/// A session's keys, typed in turn with the host's, through `--input usb` and these options. Then the
/// kill with keys held down, which must leave nothing.
pub fn keys_change_sides_and_leave_nothing(lab: &Lab, seed: &str, options: &str) {
    let (_keyboard, older_keys) = (Plugged::keyboard(lab), keys::all(lab));
    let listener = lab.sh(&format!("{{ {LISTEN}; }} >/dev/null; echo $!"));
    let mut guest = boot(lab, seed, &format!("--input usb --require input=sealed {options}"));
    guest.ask(LISTEN);
    let hand_over = |guest: &mut Process| {
        switch(lab);
        guest.ask(&format!("{}; sleep 1", until_it_has("Keyboard")));
    };
    hand_over(&mut guest);
    type_line(lab, "private");
    assert_eq!(guest.ask(&typed_up_to("private")), "private");
    tap(lab, &CHORD);
    lab.sh(&until_it_has("Keyboard"));
    type_line(lab, "public");
    assert_eq!(lab.sh(&typed_up_to("public")), "public");
    guest.ask(UNTIL_NONE);
    hand_over(&mut guest);
    type_line(lab, "again");
    assert_eq!(guest.ask(&typed_up_to("again")), "private again");

    let new_keys = &keys::all(lab) - &older_keys;
    assert!(new_keys.len() > usize::from(options.is_empty()), "the search misses the reports' key");
    assert_eq!(held_keys_after_a_kill(lab, seed, guest), Copies::NONE);
    keys::assert_gone(lab, new_keys);
    assert_eq!(lab.sh(&format!("kill {listener}; {}", typed_up_to("public"))), "public");
}

/// Fills the stick with random bytes. The markers lie past what the host reads to look for partitions.
pub fn fill_stick(lab: &Lab, seed: &str) {
    let mut bytes: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(8 << 20).collect();
    bytes[4 << 20..5 << 20].copy_from_slice(&marker(&format!("read-{seed}")).repeat(1 << 16));
    fs::write(lab.state().join("stick"), bytes).unwrap();
}

pub fn stick_sum(lab: &Lab) -> String {
    crate::native_sh(lab.state(), "md5sum <stick").trim().into()
}

pub const GUESTS_STICK_SUM: &str =
    "until dd if=/dev/sda of=/dev/null count=1 2>/dev/null; do sleep 0.2; done
    ; dd if=/dev/sda bs=1M iflag=direct 2>/dev/null | tee /tmp/stick | md5sum";

/// The guest reads all of the stick and writes markers to it, and each side sees the same bytes.
pub fn use_stick(lab: &Lab, guest: &mut Process, seed: &str) {
    let before = stick_sum(lab);
    assert_eq!(guest.ask(GUESTS_STICK_SUM), before);
    let written = marker_in_guest(&format!("written-{seed}"));
    guest.ask(&format!("{FILL}; (fill {written} 300 | dd of=/dev/sda bs=1M seek=6 iflag=fullblock conv=fsync 2>/dev/null)"));
    assert_ne!(stick_sum(lab), before);
    assert_eq!(guest.ask(GUESTS_STICK_SUM), stick_sum(lab));
}

/// The copies of what the guest read from the stick, and of what it wrote.
pub fn stick_markers(lab: &Lab, seed: &str) -> [Copies; 2] {
    let markers = ["read", "written"].map(|kind| marker(&format!("{kind}-{seed}")));
    search(lab, markers.each_ref().map(Vec::as_slice))
}
