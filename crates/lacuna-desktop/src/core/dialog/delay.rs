//! The guest chooses the moment of a question, and could pick that of an Enter or a click that is meant for the
//! guest. So a dialog takes no input until the user has been idle for a moment.

use std::time::{Duration, Instant};

const LENGTH: Duration = Duration::from_millis(700);

pub struct InputDelay {
    pub(super) end: Instant,
}

impl InputDelay {
    pub fn begin() -> Self {
        Self { end: Instant::now() + LENGTH }
    }

    pub fn end_now(&mut self) {
        self.end = Instant::now();
    }

    /// To be called for each key or click. One that comes too soon begins the delay anew.
    pub fn is_over(&mut self) -> bool {
        let is_over = self.end <= Instant::now();
        if !is_over {
            *self = Self::begin();
        }
        is_over
    }
}
