//! Decides when a wait has failed. An emulator can be very slow, so a wait may last long, but not once a process that
//! it may depend on has died.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

/// How long a step may take. It is only there to end one that hangs.
const LONGEST_STEP: Duration = Duration::from_mins(20);
/// How long a step may go on after a failure that nobody has looked at.
const AFTER_FAILURE: Duration = Duration::from_secs(45);
/// How often a wait asks whether it should go on.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Has the time and the story of a process's failure. It counts for as long as it has an owner.
pub type Failure = OnceLock<(Instant, String)>;

thread_local! {
    static WATCHED: RefCell<Vec<Weak<Failure>>> = const { RefCell::new(Vec::new()) };
}

/// Once the result is set, this thread's waits soon end with an error.
pub fn watch() -> Arc<Failure> {
    let failure = Arc::default();
    WATCHED.with_borrow_mut(|watched| {
        watched.retain(|it| it.strong_count() > 0);
        watched.push(Arc::downgrade(&failure));
    });
    failure
}

/// Fails if a wait that began at `since` should not go on at `now`.
pub fn check(since: Instant, now: Instant) -> Result<()> {
    ensure!(now - since < LONGEST_STEP, "time is up");
    for failure in WATCHED.with_borrow(Vec::clone).iter().filter_map(Weak::upgrade) {
        if let Some((when, story)) = failure.get()
            && now - since.max(*when) > AFTER_FAILURE
        {
            bail!("another process has failed with {story}");
        }
    }
    Ok(())
}

pub fn wait_until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let since = Instant::now();
    while !is_so()? {
        check(since, Instant::now())
            .map_err(|cause| cause.context(format!("it never came true that {what}")))?;
        // Looking takes processor time from the emulator, so a long wait looks less often.
        std::thread::sleep((since.elapsed() / 20).clamp(Duration::from_millis(100), LONGEST_PAUSE));
    }
    Ok(())
}
