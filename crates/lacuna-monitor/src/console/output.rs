//! The console's output, on its way to the user.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lacuna_base::wait::{self, PollFlags};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use rustix::io::Errno;
use zeroize::Zeroizing;

use super::filter::EscapeFilter;

/// A signal ends a blocking write, but not a wait, so a wait for a slow reader is kept this short.
const HALT_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Why output has stopped.
#[derive(Debug, PartialEq, Eq)]
pub enum OutputFailure {
    /// Its reader has gone, which ends a program as SIGPIPE does.
    Closed,
    /// Output that somebody wants is lost.
    Failed(Errno),
}

impl OutputFailure {
    pub fn of(error: Errno, is_terminal: bool) -> Self {
        match error {
            Errno::PIPE | Errno::CONNRESET => Self::Closed,
            Errno::IO if is_terminal => Self::Closed,
            _ => Self::Failed(error),
        }
    }

    /// Returns the number of the signal that the session ends by.
    pub fn into_signal(self) -> io::Result<u8> {
        match self {
            Self::Closed => Ok(Signal::SIGPIPE as u8),
            Self::Failed(error) => Err(io::Error::new(
                error.kind(),
                format!("cannot write the console's output: {error}"),
            )),
        }
    }
}

/// Writes the guest's console output: unchanged to a pipe or a file, and filtered to a terminal.
pub struct ConsoleOutput {
    file: File,
    filter: Option<Mutex<EscapeFilter>>,
    used: AtomicBool,
    failed: AtomicBool,
}

impl ConsoleOutput {
    pub fn new(file: File) -> Self {
        let filter = file.is_terminal().then(Mutex::default);
        Self { file, filter, used: AtomicBool::new(false), failed: AtomicBool::new(false) }
    }

    pub fn was_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    /// Waits for a slow reader, so that nothing is lost, until a signal arrives with `halt` set. Only
    /// the first failure is returned.
    pub fn write(&self, bytes: &[u8], halt: &AtomicBool) -> Result<(), OutputFailure> {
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
                    let deadline = Instant::now() + HALT_CHECK_INTERVAL;
                    let _ = wait::until_ready(&self.file, PollFlags::OUT, Some(deadline));
                }
                Err(_) if self.failed.swap(true, Ordering::Relaxed) => break,
                Err(error) => return Err(OutputFailure::of(error, self.filter.is_some())),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_closed_pipe_is_a_signal_and_a_full_disk_is_an_error() {
        let ending = |file| {
            ConsoleOutput::new(file).write(b"x", &AtomicBool::new(false)).unwrap_err().into_signal()
        };
        let (_, unread) = io::pipe().unwrap();
        assert_eq!(ending(OwnedFd::from(unread).into()).unwrap(), 13);
        let full = ending(File::options().write(true).open("/dev/full").unwrap());
        assert!(full.unwrap_err().to_string().contains("No space left"));
    }
}
