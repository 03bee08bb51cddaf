//! Tones, and a sound card for the lab whose speaker and microphone are files.

use std::f64::consts::TAU;
use std::fs;
use std::path::Path;
use std::process::Command;

use memchr::memmem;

use crate::probe_guest::PCM;
use crate::{Lab, Process};

/// Periods in frames, for 440 Hz and 1 kHz. They share no factor, so their sum goes through every
/// relation of their phases.
pub const LOW: usize = 109;
pub const HIGH: usize = 48;
const FRAME: usize = 4;

/// The sum of tones with these periods, in 16-bit stereo.
#[expect(clippy::cast_possible_truncation, reason = "the amplitude fits")]
pub fn tone(periods: &[usize], frames: usize) -> Vec<u8> {
    let sample = |frame: usize, wave: fn(f64) -> f64| -> i16 {
        let one = |period: &usize| 8000.0 * wave(TAU * (frame % period) as f64 / *period as f64);
        periods.iter().map(|period| one(period) as i16).sum()
    };
    let frame = |frame| [sample(frame, f64::sin), sample(frame, f64::cos)];
    (0..frames).flat_map(frame).flat_map(i16::to_le_bytes).collect()
}

/// How many seconds of a recording are that sum, bit for bit. Gaps do not count against it, since the
/// emulator stalls when it likes.
pub fn exact_seconds(recording: &[u8], periods: &[usize]) -> f64 {
    const PIECE: usize = 128;
    let reference = tone(periods, periods.iter().product::<usize>() + PIECE);
    let pieces = recording.chunks_exact(PIECE * FRAME);
    let exact = pieces.filter(|piece| memmem::find(&reference, piece).is_some());
    (exact.count() * PIECE) as f64 / 48_000.0
}

/// For [`Plan::modules`](crate::Plan::modules).
pub const CARD_DRIVERS: &str = "snd-hda-codec-generic snd-hda-intel";

/// For [`Plan::equip`](crate::Plan::equip). The microphone hears the high tone.
pub fn add_card(qemu: &mut Command, state: &Path) {
    fs::write(state.join("microphone"), tone(&[HIGH], 48_000).repeat(120)).unwrap();
    let devices = "pcm.speaker { type file; slave.pcm { type null }; file speaker }
        pcm.microphone { type file; slave.pcm { type null }; file \"/dev/null\"; infile microphone }";
    fs::write(state.join("alsa.conf"), devices).unwrap();
    qemu.current_dir(state).env("ALSA_CONFIG_PATH", "alsa.conf");
    let sides = ["out.dev=speaker", "in.dev=microphone"].map(|device| {
        let side = device.split_once('.').unwrap().0;
        format!("{device},{side}.frequency=48000,{side}.try-poll=off")
    });
    qemu.arg("-audiodev").arg(format!("alsa,id=files,{}", sides.join(",")));
    qemu.args(["-device", "ich9-intel-hda", "-device", "hda-duplex,audiodev=files,mixer=off"]);
}

/// Gives the card its driver, if it has none, and lets every user have it.
pub fn plug_card(lab: &Lab) {
    lab.sh(&format!(
        "/emulated/busybox modprobe -a {CARD_DRIVERS}; echo 1 >/sys/bus/pci/rescan
        until [ -e /dev/snd/controlC0 ]; do sleep 0.1; done; chmod 666 /dev/snd/*C0*"
    ));
}

/// What the card plays while `during` runs.
pub fn listen(lab: &Lab, during: impl FnOnce()) -> Vec<u8> {
    let heard = || fs::read(lab.state().join("speaker")).unwrap_or_default();
    let before = heard().len();
    during();
    heard().split_off(before)
}

/// Has the probe guest record for a second, and returns the last 25 ms.
pub fn record(guest: &mut Process) -> Vec<u8> {
    let hex = guest.ask(&format!("arecord {PCM} -d 1 | tail -c 4800 | xxd -p")).replace('\n', "");
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
    hex.as_bytes().chunks(2).map(byte).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_tone_counts() {
        let both = &tone(&[LOW, HIGH], 50_000)[2000 * FRAME..];
        assert_eq!([&[LOW, HIGH][..], &[LOW]].map(|periods| exact_seconds(both, periods)), [1.0, 0.0]);
        assert_eq!(exact_seconds(&[0; 48_000], &[LOW]), 0.0);
    }
}
