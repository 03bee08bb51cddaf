//! A sound card for the lab, whose speaker and microphone are files. The lab needs the probe guest
//! among its images.

use std::fs;
use std::path::Path;
use std::process::Command;

use memchr::memmem;

use crate::experiment::{FILL, kill_cgroup};
use crate::probe_guest::{self, PCM, keep_running};
use crate::residue::{Copies, marker, marker_in_guest, search};
use crate::sound::{exact_seconds, tone};
use crate::stress::in_cgroup;
use crate::{Lab, Process, eventually, keys};

/// For [`Plan::modules`](crate::Plan::modules).
pub const DRIVERS: &str = "snd-hda-codec-generic snd-hda-intel";
/// The period of the tone that the microphone hears.
pub const VOICE: usize = 61;

/// For [`Plan::equip`](crate::Plan::equip).
pub fn add(qemu: &mut Command, state: &Path) {
    speak(state, &tone(&[VOICE], VOICE));
    let devices = "pcm.speaker { type file; slave.pcm { type null }; file speaker }
        pcm.microphone { type file; slave.pcm { type null }; file \"/dev/null\"; infile microphone }";
    fs::write(state.join("qemu-alsa.conf"), devices).unwrap();
    fs::write(state.join("alsa.conf"), "pcm.default { type hw; card 0 }").unwrap();
    qemu.current_dir(state).env("ALSA_CONFIG_PATH", "qemu-alsa.conf");
    let sides = [("out", "speaker"), ("in", "microphone")].map(|(side, device)| {
        format!("{side}.dev={device},{side}.frequency=48000,{side}.try-poll=off")
    });
    qemu.arg("-audiodev").arg(format!("alsa,id=files,{}", sides.join(",")));
    qemu.args(["-device", "ich9-intel-hda", "-device", "hda-duplex,audiodev=files,mixer=off"]);
}

/// Has the microphone hear these samples over and over, for minutes.
fn speak(state: &Path, samples: &[u8]) {
    fs::write(state.join("microphone"), samples.repeat((64 << 20) / samples.len())).unwrap();
}

/// Gives the card its driver, if it has none, and lets every user have it.
pub fn plug(lab: &Lab) {
    lab.sh(&format!(
        "/emulated/busybox modprobe -a {DRIVERS}; echo 1 >/sys/bus/pci/rescan
        until [ -e /dev/snd/controlC0 ]; do sleep 0.1; done; chmod 666 /dev/snd/*C0*"
    ));
}

/// Lacuna's other modules are loaded. The case must let go of the card, and cause no warning.
pub fn with_module(lab: &Lab, case: impl FnOnce()) {
    plug(lab);
    lab.sh("dmesg -C; /emulated/busybox insmod $STATE/lacuna/lacuna_snd.ko");
    case();
    lab.sh("/emulated/busybox rmmod lacuna_snd; ! dmesg | grep -e WARNING -e BUG");
}

/// The probe guest, with a speaker and a microphone, in a new cgroup.
pub fn boot<'a>(lab: &'a Lab, cgroup: &str, options: &str) -> Process<'a> {
    let mut guest = lab.spawn(&format!(
        "{}; as-tester \"env ALSA_CONFIG_PATH=$STATE/alsa.conf {} --audio duplex {options}\"",
        in_cgroup(cgroup, 400),
        probe_guest::run_in_lab()
    ));
    guest.enter_guest();
    guest.ask(probe_guest::LOAD_SOUND);
    guest
}

fn wait_for_speaker(lab: &Lab, what: &str, is_right: impl Fn(&[u8]) -> bool) {
    let heard = || fs::read(lab.state().join("speaker")).unwrap_or_default();
    let before = heard().len() / 4 * 4;
    eventually(what, || is_right(&heard()[before..]));
}

/// Waits until the card has played half a second of the sum of these tones, bit for bit.
pub fn wait_to_hear(lab: &Lab, periods: &[usize]) {
    wait_for_speaker(lab, "the tones come out right", |heard| exact_seconds(heard, periods) >= 0.5);
}

/// Waits until the card plays these bytes.
pub fn wait_for_bytes(lab: &Lab, what: &str, bytes: &[u8]) {
    wait_for_speaker(lab, what, |heard| memmem::find(heard, bytes).is_some());
}

/// Kills all of Lacuna while a guest plays one marker and records another, and returns what is left of
/// each. No key may be left.
pub fn left_after_a_kill(lab: &Lab, seed: &str) -> [Copies; 2] {
    let seeds = ["played", "recorded"].map(|kind| format!("{kind}-{seed}"));
    let [played, recorded] = seeds.each_ref().map(|seed| marker(seed));
    speak(lab.state(), &recorded);
    let older_keys = keys::all(lab);
    let mut guest = boot(lab, seed, "");
    let [to_play, to_hear] = seeds.each_ref().map(|seed| marker_in_guest(seed));
    guest.ask(&format!("{FILL}; {}", keep_running(&format!("fill {to_play} 99999 | aplay {PCM}"))));
    guest.ask(&keep_running(&format!("arecord {PCM} >>/tmp/heard")));
    guest.ask(&format!("until grep -qs {to_hear} /tmp/heard; do sleep 0.2; done"));
    wait_for_bytes(lab, "the marker is played", &played);
    let keys = &keys::all(lab) - &older_keys;
    assert!(keys.len() >= 2, "the search misses the keys of the two directions");
    lab.sh(&kill_cgroup(seed));
    guest.wait();
    let left = search(lab, [&played, &recorded]);
    keys::assert_gone(lab, keys);
    speak(lab.state(), &tone(&[VOICE], VOICE));
    left
}

/// Has the probe guest play this sample without end. Its two bytes are the same.
pub fn hum_in(guest: &mut Process, sample: i16) {
    let (byte, pcm) = (sample & 0xff, probe_guest::PCM);
    guest.ask(&probe_guest::keep_running(&format!(
        "tr '\\0' '\\{byte:o}' </dev/zero | aplay {pcm}"
    )));
}

/// Waits until the card plays this sample alone for 20 ms.
pub fn hear(lab: &Lab, sample: i16) {
    let wanted = sample.to_le_bytes().repeat(2 * 960);
    wait_for_bytes(lab, &format!("{sample:#x} is played"), &wanted);
}
