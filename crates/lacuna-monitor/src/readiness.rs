//! Tells when a guest that is booting is worth saving: its system is up, and has come to rest.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How often a booting guest is sampled.
pub const SAMPLE_PERIOD: Duration = Duration::from_millis(500);
/// Linux reports the pages that it has freed within two seconds, and they are then not saved.
const REST: Duration = Duration::from_secs(3);
/// A guest that has said its words is saved after this, even if it is still busy.
const AFTER_WORDS: Duration = Duration::from_secs(20);
/// A guest at rest uses less than this share of one processor.
const IDLE_SHARE: f64 = 0.3;
const CONSOLE_TAIL: usize = 256 << 10;

/// What a public guest has printed.
#[derive(Default)]
pub struct Transcript {
    count: u64,
    tail: VecDeque<u8>,
}

impl Transcript {
    pub fn add(&mut self, byte: u8) {
        self.count += 1;
        self.tail.drain(..self.tail.len().saturating_sub(CONSOLE_TAIL));
        self.tail.push_back(byte);
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn has(&mut self, words: &[u8]) -> bool {
        self.tail.make_contiguous().windows(words.len().max(1)).any(|it| it == words)
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub at: Instant,
    pub processor_time: Duration,
    /// The total of bytes on the console, frames sent, and requests to the disks.
    pub activity: u64,
}

/// How far the guest has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Booting,
    HasSystem,
    HasSaidWords,
}

#[derive(Default)]
pub struct Readiness {
    /// Those that were taken since the guest's last activity.
    samples: VecDeque<Sample>,
    words_at: Option<Instant>,
}

impl Readiness {
    pub fn is_reached(&mut self, now: Sample, stage: Stage) -> bool {
        if stage == Stage::HasSaidWords {
            self.words_at.get_or_insert(now.at);
        }
        let is_up = stage == Stage::HasSystem || self.words_at.is_some();
        self.samples.retain(|earlier| is_up && earlier.activity == now.activity);
        self.samples.push_back(now);
        let has_rested =
            self.samples.iter().rfind(|it| now.at - it.at >= REST).is_some_and(|since| {
                now.processor_time - since.processor_time < (now.at - since.at).mul_f64(IDLE_SHARE)
            });
        has_rested || self.words_at.is_some_and(|at| now.at - at >= AFTER_WORDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second in which a guest is ready. `guest` gives its stage, its busy seconds and its activity.
    fn ready_in(guest: impl Fn(u64) -> (Stage, u64, u64)) -> Option<u64> {
        let (start, mut readiness) = (Instant::now(), Readiness::default());
        (0..100).find(|&second| {
            let (stage, busy, activity) = guest(second);
            let at = start + Duration::from_secs(second);
            readiness.is_reached(
                Sample { at, processor_time: Duration::from_secs(busy), activity },
                stage,
            )
        })
    }

    #[test]
    fn a_boot_menu_that_waits_is_not_ready() {
        assert_eq!(ready_in(|_| (Stage::Booting, 0, 0)), None);
    }

    #[test]
    fn a_system_is_ready_once_its_processors_disks_and_console_have_all_rested() {
        assert_eq!(ready_in(|second| (Stage::HasSystem, second.min(10), 0)), Some(13));
        assert_eq!(ready_in(|second| (Stage::HasSystem, 0, second.min(20))), Some(23));
    }

    #[test]
    fn only_its_words_make_a_busy_guest_ready() {
        assert_eq!(ready_in(|second| (Stage::HasSystem, second, 0)), None);
        assert_eq!(ready_in(|second| (Stage::HasSaidWords, second, 0)), Some(20));
    }
}
