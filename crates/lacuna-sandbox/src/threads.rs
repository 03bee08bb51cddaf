//! The one way in which the monitor starts a thread.

use std::ffi::CString;
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result};
use lacuna_erase::PrivateMemory;
pub use lacuna_erase::thread::Thread;

use crate::Policy;

/// Pinning allocates a whole stack at once, so it is no larger than it has to be.
const STACK: usize = 256 << 10;

/// Starts every thread of the monitor: named, on a private stack, covered by the wipe, and under its
/// seccomp policy.
pub fn start(
    memory: &'static PrivateMemory,
    name: &str,
    policy: impl Into<Policy>,
    body: impl FnOnce() + Send + 'static,
) -> Result<Thread> {
    let policy = policy.into();
    let label = CString::new(name)?;
    let (confined, outcome) = sync_channel(1);
    let thread = lacuna_erase::thread::spawn(memory, STACK, move || {
        let _ = rustix::thread::set_name(&label);
        let covered = memory.cover_thread().map_err(anyhow::Error::from);
        let result = covered.and_then(|()| crate::confine_thread(policy));
        let may_run = result.is_ok();
        if confined.send(result).is_ok() && may_run {
            body();
        }
    });
    let started = thread.map_err(Into::into).and_then(|thread| outcome.recv()?.map(|()| thread));
    started.with_context(|| format!("cannot start the {name} thread"))
}
