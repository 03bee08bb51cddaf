//! The sound of a key's use. It has a stream of its own, which the guest's sound card cannot hold up.

use std::time::{Duration, Instant};

use lacuna_protocol::desktop::{SAMPLE_RATE, SOUND_FRAME};
use parking_lot::Mutex;

const HERTZ: f64 = 1200.0;
/// The chime's length in frames. It has faded by the end.
const LENGTH: u32 = SAMPLE_RATE / 4;
/// The device stays open this long, which is time for it to start and to play the chime.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Chime(Mutex<State>);

#[derive(Default)]
struct State {
    frames_left: u32,
    last_rung: Option<Instant>,
}

impl Chime {
    /// A chime that is already sounding goes on, and is not started again.
    pub fn ring(&self) {
        let mut state = self.0.lock();
        state.last_rung = Some(Instant::now());
        if state.frames_left == 0 {
            state.frames_left = LENGTH;
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.0.lock().last_rung.is_some_and(|it| it.elapsed() < LINGER)
    }

    #[expect(clippy::cast_possible_truncation, reason = "a quarter of the samples' range")]
    pub fn fill(&self, period: &mut [u8]) {
        let mut state = self.0.lock();
        for frame in period.as_chunks_mut::<SOUND_FRAME>().0 {
            let left = f64::from(state.frames_left);
            let wave = (left * HERTZ * std::f64::consts::TAU / f64::from(SAMPLE_RATE)).sin();
            let [low, high] =
                ((8192.0 * wave * (left / f64::from(LENGTH)).powi(2)) as i16).to_le_bytes();
            *frame = [low, high, low, high];
            state.frames_left = state.frames_left.saturating_sub(1);
        }
    }
}
