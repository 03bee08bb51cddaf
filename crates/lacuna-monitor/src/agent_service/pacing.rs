//! Keeps a guest from asking faster than the user can bear.

use std::time::{Duration, Instant};

/// After a no, the user has the session back for this long.
const PAUSE: Duration = Duration::from_secs(1);
/// After a no to all, requests of that kind are refused unasked for this long.
const REFUSAL_TIME: Duration = Duration::from_mins(1);

/// Lets one question be open at a time, whatever its kind.
#[derive(Default)]
pub struct QuestionPacer {
    is_open: bool,
    paused_until: Option<Instant>,
}

impl QuestionPacer {
    /// When the next may come, unless one is open.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        (!self.is_open).then(|| self.paused_until.unwrap_or(now))
    }

    pub fn may_open(&self, now: Instant) -> bool {
        self.due(now).is_some_and(|due| due <= now)
    }

    pub fn open(&mut self) {
        self.is_open = true;
    }

    pub fn close(&mut self, is_yes: bool, now: Instant) {
        (self.is_open, self.paused_until) = (false, (!is_yes).then_some(now + PAUSE));
    }
}

/// The time after a no to all.
#[derive(Default)]
pub struct RefusalPeriod(Option<Instant>);

impl RefusalPeriod {
    pub fn after(is_no_to_all: bool, now: Instant) -> Self {
        Self(is_no_to_all.then_some(now + REFUSAL_TIME))
    }

    pub fn holds(&self, now: Instant) -> bool {
        self.0.is_some_and(|end| now < end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_question_holds_the_next_one_back_and_so_does_a_no_for_a_second() {
        let (mut questions, now) = (QuestionPacer::default(), Instant::now());
        questions.open();
        assert!(!questions.may_open(now + REFUSAL_TIME));
        questions.close(false, now);
        assert_eq!([now, now + PAUSE].map(|time| questions.may_open(time)), [false, true]);
        questions.close(true, now);
        assert!(questions.may_open(now));
    }
}
