//! Keeps a guest from asking faster than the user can bear.

use std::time::{Duration, Instant};

use lacuna_protocol::liaison::Consent;

/// After a no, the user has the session back for this long.
const PAUSE: Duration = Duration::from_secs(1);
/// After a no to all, requests are refused unasked for this long.
const SILENCE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Pacing {
    paused_until: Option<Instant>,
    silent_until: Option<Instant>,
}

impl Pacing {
    pub fn note(&mut self, answer: Consent, now: Instant) {
        self.paused_until = (answer != Consent::Yes).then_some(now + PAUSE);
        self.silent_until = (answer == Consent::NoToAll).then_some(now + SILENCE);
    }

    /// When the next question may come.
    pub fn due(&self, now: Instant) -> Instant {
        self.paused_until.unwrap_or(now)
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        self.silent_until.is_some_and(|end| now < end)
    }

    pub fn end_silence(&mut self) {
        self.silent_until = None;
    }
}
