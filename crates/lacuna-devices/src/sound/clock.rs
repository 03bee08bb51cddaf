//! Keeps time in place of a back end that is lost or stalls, so that the guest's programs go on.

use std::time::{Duration, Instant};

use lacuna_protocol::desktop::{SAMPLE_RATE, SOUND_FRAME};

pub const BYTES_PER_MILLISECOND: usize = SAMPLE_RATE as usize * SOUND_FRAME / 1000;
/// The least and the most that a back end may stall. The least is just above the desktop's longest period.
const PATIENCE_MILLISECONDS: [usize; 2] = [45, 2000];
/// The clock catches up by no more than this at once.
const LONGEST_GAP: Duration = Duration::from_millis(100);

pub struct Clock {
    /// Sound is done up to this moment.
    from: Instant,
    patience: Duration,
    is_standing_in: bool,
}

impl Clock {
    /// Linux gives its program an error if none of its buffer comes back in about the buffer's length.
    pub fn for_buffer(bytes: usize) -> Self {
        let [least, most] = PATIENCE_MILLISECONDS;
        let half = (bytes / BYTES_PER_MILLISECOND / 2).clamp(least, most);
        Self {
            from: Instant::now(),
            patience: Duration::from_millis(half as u64),
            is_standing_in: false,
        }
    }

    /// The back end has taken or given something.
    pub fn defer(&mut self) {
        (self.from, self.is_standing_in) = (Instant::now(), false);
    }

    /// Returns how many of the wanted bytes are due.
    pub fn take(&mut self, wanted: usize, is_lost: bool) -> usize {
        let now = Instant::now();
        let waited = now.saturating_duration_since(self.from);
        self.is_standing_in |= is_lost || waited > self.patience;
        if !self.is_standing_in {
            return 0;
        }
        let due = waited.min(LONGEST_GAP);
        let taken =
            wanted.min(usize::try_from(due.as_millis()).unwrap_or(0) * BYTES_PER_MILLISECOND);
        let nanos = taken * 1_000_000 / BYTES_PER_MILLISECOND;
        self.from = now - due + Duration::from_nanos(nanos as u64);
        taken
    }
}
