//! What a review in the window leaves of a change that is looked at and declined.

use lacuna_lab::desk::{ENTER, OFFERING, suit_mesa};
use lacuna_lab::experiment::{FILL, kill_cgroup};
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Lab, Plan, SharedLab, eventually, keys};

use crate::stack::CLIENT;

const HOST: Plan = Plan {
    memory_mib: 1536,
    with_lacuna_modules: true,
    modules: "virtio_input evdev",
    equip: |qemu, _| {
        qemu.args(["-device", "virtio-keyboard-pci"]);
        suit_mesa(qemu);
    },
    ..Plan::named("diff")
};
const D: u16 = 32;
const N: u16 = 49;
const ESCAPE: u16 = 1;

/// Returns the copies of the file's name and of its content, after a kill of every process.
fn left_after(lab: &Lab, seed: &str, answer: u16) -> [usize; 2] {
    let seeds = ["name", "content"].map(|kind| format!("{kind}-{seed}"));
    let [name, content] = seeds.each_ref().map(|it| marker_in_guest(it));
    let count = |needles: [Vec<u8>; 2]| {
        search(lab, needles.each_ref().map(Vec::as_slice))
            .map(|Copies { ram, disk, swap, log }| ram + disk + swap + log)
    };
    let markers = || seeds.each_ref().map(|it| marker(it));
    let older_keys = keys::all(lab);
    let run = "exec lacuna run --net none --audio none --console --memory 192";
    let mut guest = lab.spawn(&format!("{CLIENT}; cd; {}; {run}", in_cgroup(seed, 1000)));
    guest.enter_guest();
    guest.ask(&format!("{FILL}; until [ -d Host ]; do sleep 0.2; done; fill {content} 10 >{name}"));
    guest.send(&format!("lacuna-agent offer {name}; echo answered-$?\n"));
    let window = "xdotool search --onlyvisible --name Lacuna";
    let is_asking = || lab.sh(&format!("{CLIENT}; {window} getwindowname")).trim() == OFFERING;
    let press = |code| lab.sh(&format!("sleep 3; press {code}"));
    eventually("it asks", is_asking);
    lab.sh(&format!("{CLIENT}; {window} windowfocus --sync"));
    // Only a diff puts the sign of an added line before the content.
    eventually("the diff is made", || {
        press(D);
        count(markers().map(|it| [b"+", &it[..]].concat()))[1] > 0
    });
    press(ESCAPE);
    eventually("it is answered", || {
        press(answer);
        lab.sh("sleep 3");
        !is_asking()
    });
    assert!(count(markers()).iter().all(|copies| *copies > 0), "the markers were not planted");
    let keys = &keys::all(lab) - &older_keys;
    lab.sh(&kill_cgroup(seed));
    guest.wait();
    keys::assert_gone(lab, keys);
    count(markers())
}

#[test]
fn a_declined_change_leaves_neither_name_nor_content_and_a_saved_one_leaves_both() {
    SharedLab::new(HOST).with(|lab| {
        lab.sh(&format!(
            "{CLIENT}; KEYBOARD=Virtio; load-modules; /emulated/busybox modprobe -a virtio_input evdev\n{}",
            include_str!("stack.sh")
        ));
        assert_eq!(left_after(lab, "declined", N), [0, 0]);
        assert!(left_after(lab, "saved", ENTER).iter().all(|copies| *copies > 0));
    });
}
