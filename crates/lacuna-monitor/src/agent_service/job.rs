//! Carries the standard streams of a program that the agent runs.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use lacuna_base::wait::{PollFlags, is_ready};
use lacuna_channel::Sealer;
use lacuna_protocol::agent_service::{KILLED, ServiceReply};
use lacuna_protocol::guest::{ChunkKind, JobControl, JobSpec};
use nix::libc::PIPE_BUF;
use nix::sys::signal::Signal;
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use rustix::termios::{OutputModes, tcgetattr};

use super::peer::PeerInput;
use super::vsock::VsockSocket;
use crate::console::{ConsoleInput, EscapeFilter, OutputFailure, SavedTerminal, cannot_read};

const STREAMS: [(ChunkKind, &str); 2] =
    [(ChunkKind::Output, "standard output"), (ChunkKind::Errors, "standard error")];
const CTRL_C: u8 = 0x03;
const CTRL_Z: u8 = 0x1a;
const STOP: u8 = Signal::SIGSTOP as u8;
const CONTINUE: JobControl = JobControl::Signal(Signal::SIGCONT as u8);
const WAITING: &str = "lacuna: the program has ended, but a process that it started still has its output open; Ctrl-C ends the wait\n";

fn is_device(file: &File) -> bool {
    fstat(file).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::CharacterDevice)
}

/// Takes off `bytes` what `file` accepts without waiting. A pipe that is writable takes [`PIPE_BUF`] bytes at once.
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
    Keys(ConsoleInput),
    Bytes(Arc<File>),
    Ended,
}

struct Sink {
    /// `None` once nobody reads it.
    file: Option<Arc<File>>,
    filter: Option<EscapeFilter>,
    /// For a stream to another session.
    sealer: Option<Sealer<Vec<u8>>>,
    /// Something else has made the terminal raw, as a primary's console does, so each line needs a carriage return.
    needs_returns: bool,
    /// The program has ended, and a process that it started can still write to this stream.
    outlives_program: bool,
    /// The stream has outlived the program, and the agent was told to close it.
    is_given_up: bool,
}

impl Sink {
    fn new(file: Arc<File>, is_job_raw: bool) -> Self {
        let is_raw = tcgetattr(&file).is_ok_and(|it| !it.output_modes.contains(OutputModes::OPOST));
        Self {
            filter: file.is_terminal().then(EscapeFilter::default),
            sealer: None,
            needs_returns: is_raw && !is_job_raw,
            file: Some(file),
            outlives_program: false,
            is_given_up: false,
        }
    }

    /// The file of a stream that may stay silent for ever. No write would show that its reader has gone, so it is
    /// watched for a hang-up.
    fn idle_file(&self) -> Option<&File> {
        self.file.as_deref().filter(|_| self.outlives_program)
    }

    fn prepare(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if let Some(sealer) = &mut self.sealer {
            // A piece always fits a record, and the peer would refuse what follows a gap.
            return sealer.seal(&bytes).unwrap_or_default();
        }
        if self.needs_returns {
            bytes = bytes.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
        }
        self.filter.as_mut().map(|filter| filter.apply(&bytes)).unwrap_or(bytes)
    }
}

pub struct Job {
    pub is_main: bool,
    /// A primary's child ends with its program, whatever that has left running.
    is_of_child: bool,
    pub has_terminal: bool,
    pub has_started: bool,
    pub status: Option<u8>,
    source: Source,
    /// For input that comes from another session.
    peer: Option<PeerInput>,
    /// It keeps the terminal raw until the program has ended.
    raw: Option<SavedTerminal>,
    sinks: [Sink; 2],
    /// The chunk that is coming in, and how much of it is left.
    chunk: Option<(ChunkKind, usize)>,
    /// The index of a sink, and the bytes that it has yet to take.
    pending: (usize, Vec<u8>),
    /// The first failure of a stream, which fails the job whatever its program's status.
    failure: Option<String>,
    /// What the agent has yet to be told about this job.
    pub controls: Vec<JobControl>,
    /// What its client has yet to be told, if that follows signals.
    pub notices: Option<Vec<ServiceReply>>,
    /// It is suspended, or runs in the background.
    withholds_input: bool,
    /// Ctrl-C or Ctrl-Z, if the user has typed that last. Only after such a key may the guest stop or interrupt the user's job.
    last_key: Option<u8>,
}

impl Job {
    pub fn new(task: &JobSpec, [input, output, errors]: [Arc<File>; 3]) -> Self {
        let is_raw = task.terminal.as_ref().is_some_and(|it| it.streams[0]);
        Self {
            is_main: task.is_main,
            is_of_child: task.is_of_child(),
            has_terminal: task.terminal.is_some(),
            has_started: false,
            status: None,
            raw: is_raw.then(|| SavedTerminal::of(input.clone())),
            source: match is_raw {
                true => Source::Keys(ConsoleInput::new(input, true)),
                false => Source::Bytes(input),
            },
            peer: None,
            sinks: [output, errors].map(|file| Sink::new(file, is_raw)),
            chunk: None,
            pending: (0, Vec::new()),
            failure: None,
            controls: Vec::new(),
            notices: None,
            withholds_input: false,
            last_key: None,
        }
    }

    /// Its standard input and output are the stream to another session, with these keys.
    pub fn linked(mut self, (input, sealer): (PeerInput, Sealer<Vec<u8>>)) -> Self {
        (self.peer, self.sinks[0].sealer) = (Some(input), Some(sealer));
        self
    }

    fn input(&self, socket: &VsockSocket) -> Option<BorrowedFd<'_>> {
        let source = match &self.source {
            Source::Keys(keys) => keys.source(0),
            Source::Bytes(file) => Some(file.as_fd()).filter(|_| socket.room() > 0),
            Source::Ended => None,
        };
        source.filter(|_| self.has_started && self.status.is_none() && !self.withholds_input)
    }

    fn notify(&mut self, notice: ServiceReply) {
        if let Some(notices) = &mut self.notices {
            notices.push(notice);
        }
    }

    pub fn suspend(&mut self) {
        self.controls.extend(self.has_started.then_some(JobControl::Signal(STOP)));
        self.raw.iter().for_each(SavedTerminal::restore);
        self.withholds_input = true;
        self.notify(ServiceReply::Suspended);
    }

    pub fn resume(&mut self, has_input: bool) {
        self.controls.push(CONTINUE);
        self.withholds_input = !has_input;
        let _gone = self
            .raw
            .as_ref()
            .filter(|_| has_input && self.has_started)
            .map(SavedTerminal::make_raw);
    }

    /// Whoever sends SIGSTOP will also continue the program. After any other stop, nobody would.
    fn note_stop(&mut self, signal: u8) {
        if self.notices.is_some() && self.last_key.take() == Some(CTRL_Z) {
            self.suspend();
        } else if signal != STOP {
            self.controls.push(CONTINUE);
        }
    }

    /// The descriptors and events that would let it advance.
    pub fn awaited(&self, socket: &VsockSocket) -> Vec<(BorrowedFd<'_>, PollFlags)> {
        let input = self.input(socket).map(|file| (file, PollFlags::IN));
        let output =
            self.sinks[self.pending.0].file.as_ref().filter(|_| !self.pending.1.is_empty());
        let output = output.map(|file| (file.as_fd(), PollFlags::OUT));
        let idle = self.sinks.iter().filter_map(Sink::idle_file);
        idle.map(|file| (file.as_fd(), PollFlags::empty())).chain(input).chain(output).collect()
    }

    pub fn advance(&mut self, socket: &mut VsockSocket) -> Option<ServiceReply> {
        while self.flush() && self.take_piece(socket).is_some() {}
        for index in 0..self.sinks.len() {
            if self.sinks[index].idle_file().is_some_and(|it| is_ready(it, PollFlags::empty())) {
                self.close(index);
            }
        }
        if self.input(socket).is_some_and(|file| is_ready(file, PollFlags::IN)) {
            match self.read_input(socket) {
                Ok(false) => {}
                Ok(true) => return Some(ServiceReply::Exited(KILLED)),
                // The program must not take what it has got for all of its input, so it is ended and never sees an
                // end of file.
                Err(error) => {
                    self.failure.get_or_insert(error.to_string());
                    self.source = Source::Ended;
                    self.controls.push(JobControl::Quit);
                }
            }
        }
        let lost = || "the guest or its agent has ended before the program did".into();
        (self.pending.1.is_empty() && socket.has_ended()).then(|| {
            match (self.failure.take(), self.status) {
                (None, Some(status)) => ServiceReply::Exited(status),
                (failure, _) => ServiceReply::Failed(failure.unwrap_or_else(lost)),
            }
        })
    }

    /// Returns whether the user typed the escape.
    fn read_input(&mut self, socket: &mut VsockSocket) -> io::Result<bool> {
        match &mut self.source {
            // A guest that takes no keys loses them, so that the escape still works.
            Source::Keys(keys) => {
                return keys.read(0, |bytes| {
                    self.last_key =
                        bytes.last().copied().filter(|key| [CTRL_C, CTRL_Z].contains(key));
                    socket.write(&bytes[..bytes.len().min(socket.room())])
                });
            }
            Source::Bytes(file) => {
                let mut buffer = vec![0; socket.room().min(16 * PIPE_BUF)];
                match rustix::io::read(&**file, &mut buffer) {
                    Ok(count @ 1..) => match &mut self.peer {
                        Some(peer) => socket.write(&peer.open(&buffer[..count])?),
                        None => socket.write(&buffer[..count]),
                    },
                    Err(Errno::INTR | Errno::AGAIN) => {}
                    // A terminal that has hung up has ended.
                    Err(error) if error != Errno::IO || !is_device(file) => {
                        return Err(cannot_read(error));
                    }
                    _ => {
                        self.source = Source::Ended;
                        socket.finish();
                    }
                }
            }
            Source::Ended => {}
        }
        Ok(false)
    }

    /// Gives up a stream. The program's next write to it then meets a closed pipe.
    fn close(&mut self, index: usize) {
        if self.sinks[index].file.take().is_some() {
            self.controls.push(JobControl::Close(STREAMS[index].0));
        }
    }

    /// For a stream that has outlived the program. A pipe's or a file's end is awaited, and a terminal's or
    /// `/dev/null`'s is not.
    fn note_leftover(&mut self, index: usize) {
        // Ctrl-C is a signal again.
        if self.raw.take().is_some() {
            self.source = Source::Ended;
        }
        if !self.is_of_child && self.sinks[index].file.as_ref().is_some_and(|file| !is_device(file))
        {
            let is_first = self.sinks.iter().all(|sink| !sink.outlives_program);
            self.sinks[index].outlives_program = true;
            if is_first && self.sinks[1].filter.is_some() {
                self.pending = (1, self.sinks[1].prepare(WAITING.into()));
            }
        } else if !std::mem::replace(&mut self.sinks[index].is_given_up, true) {
            self.controls.push(JobControl::Close(STREAMS[index].0));
        }
    }

    /// Returns whether nothing is pending.
    fn flush(&mut self) -> bool {
        let (index, bytes) = (self.pending.0, &mut self.pending.1);
        let Sink { file, filter, .. } = &self.sinks[index];
        if let Some(Err(error)) = file.as_ref().map(|file| write_what_fits(file, bytes)) {
            if OutputFailure::of(error, filter.is_some()) != OutputFailure::Closed {
                self.failure.get_or_insert(format!("cannot write {}: {error}", STREAMS[index].1));
            }
            self.close(index);
        }
        if self.sinks[index].file.is_none() {
            self.pending.1.clear();
        }
        self.pending.1.is_empty()
    }

    /// Returns `None` if it needs more bytes.
    fn take_piece(&mut self, VsockSocket { incoming, .. }: &mut VsockSocket) -> Option<()> {
        let Some((kind, left @ 1..)) = self.chunk else {
            let mut header = [0; 3];
            (incoming.len() >= header.len()).then(|| incoming.read_exact(&mut header))?.ok()?;
            let kind = ChunkKind::from_byte(header[0]).filter(|_| self.status.is_none());
            let kind = kind.unwrap_or(ChunkKind::Started);
            if kind == ChunkKind::Started && !std::mem::replace(&mut self.has_started, true) {
                let _gone = self
                    .raw
                    .as_ref()
                    .filter(|_| !self.withholds_input)
                    .map(SavedTerminal::make_raw);
            }
            let len = u16::from_le_bytes([header[1], header[2]]).into();
            self.chunk = Some((kind, len));
            if (kind, len) == (ChunkKind::Exited, 2) {
                self.notify(ServiceReply::Signalled { is_typed: self.last_key == Some(CTRL_C) });
            }
            // An empty piece says that its stream has outlived the program.
            if let (0, Some(index)) = (len, STREAMS.iter().position(|it| it.0 == kind)) {
                self.note_leftover(index);
            }
            return Some(());
        };
        let mut bytes = vec![0; left.min(incoming.len()).min(PIPE_BUF)];
        incoming.read_exact(&mut bytes).ok()?;
        let first = *bytes.first()?;
        self.chunk = Some((kind, left - bytes.len()));
        match kind {
            ChunkKind::Started => {}
            ChunkKind::Stopped => self.note_stop(first),
            ChunkKind::Exited if self.status.is_some() => {}
            // A stream's failure makes the status non-zero, since a signal can end the job before that failure is
            // reported.
            ChunkKind::Exited => {
                (self.status, self.raw) = (Some(first.max(self.failure.is_some().into())), None)
            }
            ChunkKind::Output | ChunkKind::Errors => {
                let index = usize::from(kind == ChunkKind::Errors);
                self.pending = (index, self.sinks[index].prepare(bytes));
            }
        }
        Some(())
    }
}
