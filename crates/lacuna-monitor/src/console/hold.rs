//! Keeps the guest off the terminal while another has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Set while the warden asks the user something on the terminal. The guest can then neither write
/// there nor get the keys.
#[derive(Clone, Default)]
pub struct ConsoleHold(Arc<Flags>);

#[derive(Default)]
struct Flags {
    is_set: AtomicBool,
    /// A primary's child has the keys. The primary can still write.
    is_lent: AtomicBool,
}

impl ConsoleHold {
    /// How often a thread that is held checks again.
    pub const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

    pub(crate) fn set(&self, is_set: bool) {
        self.0.is_set.store(is_set, Ordering::Release);
    }

    pub(crate) fn lend_keys(&self, is_lent: bool) {
        self.0.is_lent.store(is_lent, Ordering::Release);
    }

    pub fn is_set(&self) -> bool {
        self.0.is_set.load(Ordering::Acquire)
    }

    pub(crate) fn is_lent(&self) -> bool {
        self.0.is_lent.load(Ordering::Acquire)
    }

    pub fn withholds_keys(&self) -> bool {
        self.is_set() || self.is_lent()
    }

    /// Returns once the hold is lifted, or `halt` is set.
    pub fn wait(&self, halt: &AtomicBool) {
        while self.is_set() && !halt.load(Ordering::Acquire) {
            std::thread::sleep(Self::RECHECK_INTERVAL);
        }
    }
}
