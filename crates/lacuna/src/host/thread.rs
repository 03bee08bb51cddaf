//! Starts the warden's threads.

use std::io;
use std::thread::JoinHandle;

use nix::sys::signal::SigSet;

pub fn spawn_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    std::thread::Builder::new().name(name.into()).spawn(|| {
        // Signals are for the thread that wipes.
        let _ = SigSet::all().thread_block();
        work()
    })
}
