//! Carries the standard streams of a program that the agent runs.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use lacuna_protocol::guest::{Chunk, Steering, Task};
use lacuna_protocol::liaison::{KILLED, Reply};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::termios::{OutputModes, tcgetattr};

use super::vsock::Socket;
use crate::console::{Filter, Input, SavedTerminal};

/// A pipe that is writable takes this much without waiting.
const PIPE_BUF: usize = 4096;

fn is_ready(file: impl AsFd, flags: PollFlags) -> bool {
    poll(&mut [PollFd::new(&file, flags)], Some(&Timespec::default())) == Ok(1)
}

/// Takes off `bytes` what `file` accepts without waiting.
pub fn write_what_fits(file: &File, bytes: &mut Vec<u8>) -> Result<(), Errno> {
    while !bytes.is_empty() && is_ready(file, PollFlags::OUT) {
        match rustix::io::write(file, &bytes[..bytes.len().min(PIPE_BUF)]) {
            Ok(count) => drop(bytes.drain(..count)),
            Err(Errno::INTR | Errno::AGAIN) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

enum Source {
    /// A terminal in raw mode.
    Keys(Input),
    Bytes(Arc<File>),
    Ended,
}

struct Sink {
    /// `None` once nobody reads it.
    file: Option<File>,
    filter: Option<Filter>,
    /// Another has made the terminal raw, as a primary's console does.
    needs_returns: bool,
}

impl Sink {
    fn prepare(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.needs_returns {
            bytes = bytes.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
        }
        self.filter.as_mut().map(|filter| filter.apply(&bytes)).unwrap_or(bytes)
    }
}

pub struct Job {
    pub is_main: bool,
    pub has_terminal: bool,
    pub has_started: bool,
    pub status: Option<u8>,
    source: Source,
    /// Until the program has ended.
    raw: Option<SavedTerminal>,
    sinks: [Sink; 2],
    /// The chunk that is coming in, and how much of it is left.
    chunk: Option<(Chunk, usize)>,
    /// What a sink has yet to take.
    pending: (usize, Vec<u8>),
    /// For the agent.
    pub steerings: Vec<Steering>,
}

impl Job {
    pub fn new(task: &Task, [input, output, errors]: [File; 3]) -> Self {
        let (input, is_raw) =
            (Arc::new(input), task.terminal.as_ref().is_some_and(|it| it.streams[0]));
        Self {
            is_main: task.is_main,
            has_terminal: task.terminal.is_some(),
            has_started: false,
            status: None,
            raw: is_raw.then(|| SavedTerminal::of(input.clone())),
            source: if is_raw {
                Source::Keys(Input::new(input, true))
            } else {
                Source::Bytes(input)
            },
            sinks: [output, errors].map(|file| Sink {
                filter: file.is_terminal().then(Filter::default),
                needs_returns: !is_raw
                    && tcgetattr(&file)
                        .is_ok_and(|it| !it.output_modes.contains(OutputModes::OPOST)),
                file: Some(file),
            }),
            chunk: None,
            pending: (0, Vec::new()),
            steerings: Vec::new(),
        }
    }

    fn input(&self, socket: &Socket) -> Option<BorrowedFd<'_>> {
        let source = match &self.source {
            Source::Keys(keys) => keys.source(0),
            Source::Bytes(file) => Some(file.as_fd()).filter(|_| socket.room() > 0),
            Source::Ended => None,
        };
        source.filter(|_| self.has_started && self.status.is_none())
    }

    /// What would let it advance.
    pub fn awaited(&self, socket: &Socket) -> impl Iterator<Item = PollFd<'_>> + use<'_> {
        let output =
            self.sinks[self.pending.0].file.as_ref().filter(|_| !self.pending.1.is_empty());
        let input = self.input(socket).map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
        input.into_iter().chain(output.map(|file| PollFd::new(file, PollFlags::OUT)))
    }

    pub fn advance(&mut self, socket: &mut Socket) -> Option<Reply> {
        while self.flush() && self.take_piece(socket).is_some() {}
        if self.input(socket).is_some_and(|file| is_ready(file, PollFlags::IN))
            && self.read_input(socket)
        {
            return Some(Reply::Exited(KILLED));
        }
        let lost =
            || Reply::Failed("the guest or its agent has ended before the program did".into());
        (self.pending.1.is_empty() && socket.has_ended())
            .then(|| self.status.map_or_else(lost, Reply::Exited))
    }

    /// Returns whether the user typed the escape.
    fn read_input(&mut self, socket: &mut Socket) -> bool {
        match &mut self.source {
            // A guest that takes no keys loses them, so that the escape still works.
            Source::Keys(keys) => {
                return keys
                    .read(0, |bytes| socket.write(&bytes[..bytes.len().min(socket.room())]));
            }
            Source::Bytes(file) => {
                let mut buffer = vec![0; socket.room().min(16 * PIPE_BUF)];
                match rustix::io::read(&**file, &mut buffer) {
                    Ok(count @ 1..) => socket.write(&buffer[..count]),
                    Err(Errno::INTR | Errno::AGAIN) => {}
                    _ => {
                        self.source = Source::Ended;
                        socket.finish();
                    }
                }
            }
            Source::Ended => {}
        }
        false
    }

    /// Returns whether nothing is pending.
    fn flush(&mut self) -> bool {
        let (index, bytes) = &mut self.pending;
        let sink = &mut self.sinks[*index].file;
        if sink.take_if(|file| write_what_fits(file, bytes).is_err()).is_some() {
            self.steerings.push(Steering::Close([Chunk::Output, Chunk::Errors][*index]));
        }
        if sink.is_none() {
            bytes.clear();
        }
        bytes.is_empty()
    }

    /// Returns `None` if it needs more bytes.
    fn take_piece(&mut self, Socket { incoming, .. }: &mut Socket) -> Option<()> {
        let Some((kind, left @ 1..)) = self.chunk else {
            let mut header = [0; 3];
            (incoming.len() >= header.len()).then(|| incoming.read_exact(&mut header))?.ok()?;
            let kind = Chunk::from_byte(header[0])
                .filter(|_| self.status.is_none())
                .unwrap_or(Chunk::Started);
            if kind == Chunk::Started && !std::mem::replace(&mut self.has_started, true) {
                let _gone = self.raw.as_ref().map(SavedTerminal::make_raw);
            }
            self.chunk = Some((kind, u16::from_le_bytes([header[1], header[2]]).into()));
            return Some(());
        };
        let mut bytes = vec![0; left.min(incoming.len()).min(PIPE_BUF)];
        incoming.read_exact(&mut bytes).ok()?;
        let first = *bytes.first()?;
        self.chunk = Some((kind, left - bytes.len()));
        match kind {
            Chunk::Started => {}
            Chunk::Exited => (self.status, self.raw) = (Some(first), None),
            Chunk::Output | Chunk::Errors => {
                let index = usize::from(kind == Chunk::Errors);
                self.pending = (index, self.sinks[index].prepare(bytes));
            }
        }
        Some(())
    }
}
