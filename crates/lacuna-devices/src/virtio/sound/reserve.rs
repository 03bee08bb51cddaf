//! Keeps back the last buffer of a stream, though it is done, until the guest gives another.
//!
//! Linux's driver counts what has come back by a position in its ring. If a busy guest gets the whole
//! ring back before it looks, the position is as it was, and the stream stalls for ever.

use std::time::{Duration, Instant};

/// For a driver that waits for its last buffer. Linux soon gives up, and stops the stream.
const LONGEST: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub struct Reserve {
    /// A driver that gives one buffer at a time needs each back.
    has_had_several: bool,
    kept_since: Option<Instant>,
}

impl Reserve {
    pub fn note(&mut self, is_alone: bool) {
        self.has_had_several |= !is_alone;
    }

    pub fn keeps(&mut self, is_alone: bool) -> bool {
        self.note(is_alone);
        let since = self.kept_since.take().unwrap_or_else(Instant::now);
        let keeps = is_alone && self.has_had_several && since.elapsed() < LONGEST;
        self.kept_since = keeps.then_some(since);
        keeps
    }
}
