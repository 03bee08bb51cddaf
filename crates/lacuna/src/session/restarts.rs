//! When to replace a desktop process that has died, and when to give up.

use std::time::{Duration, Instant};

/// Before each try of a series. A display or a GPU can need some seconds to come back.
const PAUSES_MS: [u64; 5] = [100, 1000, 2000, 4000, 8000];
/// A process that has lasted this long ends the series.
const STABLE: Duration = Duration::from_mins(1);

pub struct Restarts {
    in_a_row: usize,
    last_start: Instant,
}

impl Restarts {
    pub fn new(now: Instant) -> Self {
        Self { in_a_row: 0, last_start: now }
    }

    /// After a death, returns the pause before the next start, unless there is to be none.
    pub fn next_pause(&mut self, now: Instant) -> Option<Duration> {
        if now.saturating_duration_since(self.last_start) >= STABLE {
            self.in_a_row = 0;
        }
        let pause = Duration::from_millis(*PAUSES_MS.get(self.in_a_row)?);
        (self.in_a_row, self.last_start) = (self.in_a_row + 1, now + pause);
        Some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restarts_of_processes_that_last(life: Duration) -> usize {
        let mut now = Instant::now();
        let mut restarts = Restarts::new(now);
        let restart = || {
            now += life;
            restarts.next_pause(now).inspect(|pause| now += *pause)
        };
        std::iter::from_fn(restart).take(100).count()
    }

    #[test]
    fn only_deaths_in_quick_succession_count_toward_the_bound() {
        let counts = [0, 59, 60].map(Duration::from_secs).map(restarts_of_processes_that_last);
        assert_eq!(counts, [5, 5, 100]);
    }
}
