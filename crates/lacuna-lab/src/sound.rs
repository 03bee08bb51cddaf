//! Tones, how much of a recording is one, and a desktop's sound server for the lab.

use std::f64::consts::TAU;

use lacuna_verify::scripts::SOUND_SERVER;
pub use lacuna_verify::scripts::with_hum;
use memchr::memmem;

use crate::probe_guest::PCM;
use crate::{Lab, Process, card, eventually};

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

/// Has the probe guest record, a second at a time, until the last 25 ms are this tone.
pub fn wait_to_record(guest: &mut Process, period: usize) {
    let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
    eventually("the guest has recorded the tone", || {
        let hex = guest.ask(&format!("arecord {PCM} -d 1 2>/dev/null | tail -c 4800 | xxd -p"));
        let recording: Vec<_> = hex.replace('\n', "").as_bytes().chunks(2).map(byte).collect();
        exact_seconds(&recording, &[period]) > 0.02
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoundServer {
    /// With WirePlumber.
    PipeWire,
    PulseAudio,
}

/// Starts a server as the user `tester`, with or without systemd, and waits until it has the card of
/// [`card::add`] at full volume. That user then has the commands that [`SOUND_SERVER`] lists.
pub fn start_server(lab: &Lab, server: SoundServer) {
    card::plug(lab);
    lab.sh(&format!("server={}\n{SOUND_SERVER}", format!("{server:?}").to_lowercase()));
}

/// Its clients end with it.
pub fn stop_server(lab: &Lab) {
    lab.sh("pkill -u tester -x sound-server
        while pgrep -u tester -x sound-server >/dev/null; do sleep 0.2; done; rm -f /lab/home/.profile");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_tone_counts() {
        let both = &tone(&[LOW, HIGH], 50_000)[2000 * FRAME..];
        assert_eq!(
            [&[LOW, HIGH][..], &[LOW]].map(|periods| exact_seconds(both, periods)),
            [1.0, 0.0]
        );
        assert_eq!(exact_seconds(&[0; 48_000], &[LOW]), 0.0);
    }
}
