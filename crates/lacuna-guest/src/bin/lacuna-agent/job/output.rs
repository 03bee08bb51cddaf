//! Carries a job's output to the monitor, until the last process that could write to it has closed it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use lacuna_base::Notifier;
use lacuna_base::wait::{PollFlags, Sources, is_ready};
use lacuna_guest::messages::ChunkKind;
use rustix::io::Errno;

use super::process::Process;
use crate::monitor::Stream;

const PIECE: usize = 32 << 10;
/// The time that the program's leftover processes, such as a `tee`, get to finish. Time spent on a slow reader does
/// not count.
const LINGER: Duration = Duration::from_secs(2);
/// Each piece of output counts for at least this much of [`LINGER`], since such a process could write for ever.
const PIECE_COST: Duration = Duration::from_millis(1);

pub enum Notice {
    /// Nobody reads this stream any more.
    Close(ChunkKind),
    /// The user wants the job to end, by this signal or by closing the window.
    End(Option<u8>),
}

pub struct NoticeSender(Sender<Notice>, Notifier);

impl NoticeSender {
    /// Does nothing if the job has just ended.
    pub fn send(&self, notice: Notice) {
        _ = self.0.send(notice);
        self.1.notify();
    }
}

#[derive(PartialEq)]
enum Source {
    /// One of the job's streams, by its index.
    Stream(usize),
    Notice,
    Exit,
}

pub struct Output {
    sources: Vec<(ChunkKind, File)>,
    notices: Receiver<Notice>,
    wake: Notifier,
    buffer: Vec<u8>,
    /// The last [`Notice::End`].
    ending: Option<Option<u8>>,
}

impl Output {
    pub fn new(sources: Vec<(ChunkKind, File)>) -> io::Result<(Self, NoticeSender)> {
        let ((sender, notices), wake) = (channel(), Notifier::new()?);
        let notifier = NoticeSender(sender, wake.try_clone()?);
        Ok((Self { sources, notices, wake, buffer: vec![0; PIECE], ending: None }, notifier))
    }

    /// Returns the signal that ended the wait for what the program has left behind, if one did.
    pub fn relay(mut self, process: &mut Process, mut stream: &Stream) -> io::Result<Option<u8>> {
        stream.write_all(&ChunkKind::Started.with(&[]))?;
        loop {
            while !self.step(Some(process.source()), None, stream)?.0 {}
            let Some(signal) = process.next_stop() else { break };
            // A full-screen program has just given the terminal back.
            self.step(None, Some(Duration::ZERO), stream)?;
            stream.write_all(&ChunkKind::Stopped.with(&[signal]))?;
        }
        let (was_asked_to_end, mut left) = (self.ending.take().is_some(), LINGER);
        while self.is_open() && !left.is_zero() {
            left = left.saturating_sub(self.step(None, Some(left), stream)?.1.max(PIECE_COST));
        }
        if !was_asked_to_end && self.is_open() {
            // An empty piece names a stream that has outlived the program. The monitor knows whether anyone
            // waits for that one's end, and otherwise closes it.
            self.sources.iter().try_for_each(|(kind, _)| stream.write_all(&kind.with(&[])))?;
            while self.is_open() {
                self.step(None, None, stream)?;
            }
        }
        Ok(self.ending.flatten().filter(|_| !self.sources.is_empty()))
    }

    fn is_open(&self) -> bool {
        // A stream whose writers have all gone has an end, and is read to it even after the user has had enough.
        let is_hung_up = |(_, source): &(_, File)| is_ready(source, PollFlags::empty());
        !self.sources.is_empty() && (self.ending.is_none() || self.sources.iter().any(is_hung_up))
    }

    /// Waits once. Returns whether `exit` is readable, and how long it waited.
    fn step(
        &mut self,
        exit: Option<BorrowedFd>,
        patience: Option<Duration>,
        mut stream: &Stream,
    ) -> io::Result<(bool, Duration)> {
        let mut sources = Sources::new().readable(Source::Notice, &self.wake);
        for (index, (_, file)) in self.sources.iter().enumerate() {
            sources = sources.readable(Source::Stream(index), file);
        }
        let sources = sources.readable_fd(Source::Exit, exit);
        let start = Instant::now();
        let ready = sources.wait(patience.map(|patience| start + patience))?;
        let waited = start.elapsed();
        for index in (0..self.sources.len()).rev().filter(|index| ready.has(Source::Stream(*index)))
        {
            let (kind, source) = &mut self.sources[index];
            match source.read(&mut self.buffer) {
                Ok(count @ 1..) => stream.write_all(&kind.with(&self.buffer[..count]))?,
                // A pseudo-terminal ends with `EIO`.
                Err(error) if Errno::from_io_error(&error) != Some(Errno::IO) => return Err(error),
                _ => drop(self.sources.remove(index)),
            }
        }
        if ready.has(Source::Notice) {
            self.wake.clear();
            for notice in self.notices.try_iter() {
                match notice {
                    Notice::Close(closed) => self.sources.retain(|(kind, _)| *kind != closed),
                    Notice::End(signal) => self.ending = Some(signal),
                }
            }
        }
        Ok((ready.has(Source::Exit), waited))
    }
}
