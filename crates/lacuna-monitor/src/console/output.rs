use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use zeroize::Zeroizing;

use super::filter::Filter;

/// Writes the guest's console output: unchanged to a pipe or a file, and filtered to a terminal.
pub struct Output {
    file: File,
    filter: Option<Mutex<Filter>>,
    used: AtomicBool,
    failed: AtomicBool,
}

impl Output {
    pub fn new(file: File) -> Self {
        let filter = file.is_terminal().then(Mutex::default);
        Self { file, filter, used: AtomicBool::new(false), failed: AtomicBool::new(false) }
    }

    pub fn was_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    /// Waits for a slow reader, so that nothing is lost, until a signal arrives with `halt` set. Only
    /// the first failure is returned.
    pub fn write(&self, bytes: &[u8], halt: &AtomicBool) -> io::Result<()> {
        self.used.store(true, Ordering::Relaxed);
        let filtered =
            self.filter.as_ref().map(|filter| Zeroizing::new(filter.lock().apply(bytes)));
        let mut rest = filtered.as_ref().map_or(bytes, |filtered| filtered);
        while !rest.is_empty() {
            match rustix::io::write(&self.file, rest) {
                Ok(count) => rest = &rest[count..],
                Err(Errno::INTR | Errno::AGAIN) if halt.load(Ordering::Acquire) => break,
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => {
                    let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                }
                Err(_) if self.failed.swap(true, Ordering::Relaxed) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
