//! `--trace`: lines about the devices and the vCPUs, for someone whose guest does not boot.
//!
//! [`trace!`](crate::trace!) only queues a line, so a reader that stalls holds up no thread. One thread waits for
//! [`source`] and calls [`flush`]. Each use of the macro has a budget of lines, so a guest cannot make the queue or
//! the output grow without end.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Arguments;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use crate::Notifier;
use crate::wait::{PollFlags, is_ready};

/// How often one use of the macro prints the same text, and how many lines it prints in all.
const MAX_REPEATS: u32 = 4;
const MAX_LINES: u32 = 500;

static TRACER: OnceLock<Tracer> = OnceLock::new();

/// Formats a line for `--trace`. While tracing is off, its arguments are not even evaluated.
#[macro_export]
macro_rules! trace {
    ($($arguments:tt)*) => {
        if $crate::trace::is_on() {
            $crate::trace::record((file!(), line!()), format_args!($($arguments)*));
        }
    };
}

/// The file and the line of a use of the macro.
type CallSite = (&'static str, u32);

struct Tracer {
    output: File,
    /// The console makes a terminal raw, so that a line feed alone does not return the cursor.
    line_end: &'static str,
    started: Instant,
    queued: Notifier,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<String>,
    /// How often each text has been printed.
    counts: BTreeMap<CallSite, BTreeMap<String, u32>>,
}

/// Turns tracing on for the rest of the process's life.
pub fn start(output: File) -> io::Result<()> {
    TRACER.set(Tracer::new(output)?).map_err(|_| io::ErrorKind::AlreadyExists.into())
}

#[inline]
pub fn is_on() -> bool {
    TRACER.get().is_some()
}

#[doc(hidden)]
pub fn record(site: CallSite, text: Arguments) {
    TRACER.get().inspect(|tracer| tracer.record(site, text.to_string()));
}

/// What to wait for before the next [`flush`], if tracing is on.
pub fn source() -> Option<(BorrowedFd<'static>, PollFlags)> {
    TRACER.get().map(Tracer::source)
}

/// Writes as many of the queued lines as the output takes without waiting.
pub fn flush() {
    TRACER.get().inspect(|tracer| tracer.flush());
}

impl Tracer {
    fn new(output: File) -> io::Result<Self> {
        Ok(Self {
            line_end: if output.is_terminal() { "\r\n" } else { "\n" },
            output,
            started: Instant::now(),
            queued: Notifier::new()?,
            queue: Mutex::default(),
        })
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, site: CallSite, text: String) {
        let mut queue = self.queue();
        let counts = queue.counts.entry(site).or_default();
        let repeats = counts.get(&text).map_or(1, |count| count + 1);
        let lines = counts.values().sum::<u32>() + 1;
        if repeats > MAX_REPEATS || lines > MAX_LINES {
            return;
        }
        let note = match (lines, repeats) {
            (MAX_LINES, _) => " (no more lines of this kind are shown)",
            (_, MAX_REPEATS) => " (no more repeats are shown)",
            _ => "",
        };
        let seconds = self.started.elapsed().as_secs_f64();
        let line = format!("lacuna: trace {seconds:.3}: {text}{note}{}", self.line_end);
        counts.insert(text, repeats);
        queue.lines.push_back(line);
        self.queued.notify();
    }

    fn source(&self) -> (BorrowedFd<'_>, PollFlags) {
        if self.queue().lines.is_empty() {
            (self.queued.as_fd(), PollFlags::IN)
        } else {
            (self.output.as_fd(), PollFlags::OUT)
        }
    }

    fn flush(&self) {
        self.queued.clear();
        while is_ready(&self.output, PollFlags::OUT) {
            let Some(line) = self.queue().lines.pop_front() else { return };
            // A trace that cannot be written must not end the session.
            let _ = rustix::io::write(&self.output, line.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn while_it_is_off_no_argument_is_evaluated() {
        let mut was_evaluated = false;
        crate::trace!("{}", std::mem::replace(&mut was_evaluated, true));
        assert!(!was_evaluated && source().is_none());
    }

    #[test]
    fn repeats_and_floods_are_cut_off_and_hide_no_other_event() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let tracer = Tracer::new(file.reopen().unwrap()).unwrap();
        (0..1000).for_each(|_| tracer.record(("ports", 1), "the same".into()));
        (0..1000).for_each(|port| tracer.record(("ports", 1), format!("port {port}")));
        tracer.record(("vcpu", 1), "triple fault".into());
        tracer.flush();
        let output = std::fs::read_to_string(file).unwrap();
        let lines: Vec<_> = output.lines().collect();
        assert_eq!(lines.len(), 501);
        assert!(lines[3].ends_with(": the same (no more repeats are shown)"));
        assert!(lines[499].ends_with(": port 495 (no more lines of this kind are shown)"));
        assert!(lines[500].starts_with("lacuna: trace ") && lines[500].ends_with("triple fault"));
    }

    #[test]
    fn a_reader_that_stalls_holds_up_nobody_and_gets_the_line_later() {
        let (mut reader, mut writer) = io::pipe().unwrap();
        let mut filled = 0;
        while is_ready(&writer, PollFlags::OUT) {
            filled += writer.write(&[0; 4096]).unwrap();
        }
        let tracer = Tracer::new(OwnedFd::from(writer).into()).unwrap();
        tracer.record(("vcpu", 1), "late".into());
        tracer.flush();
        let is_due = || is_ready(tracer.source().0, tracer.source().1);
        assert!(!is_due());
        reader.read_exact(&mut vec![0; filled]).unwrap();
        assert!(is_due());
        tracer.flush();
        assert!(!is_due());
        drop(tracer);
        assert!(io::read_to_string(reader).unwrap().ends_with(": late\n"));
    }
}
