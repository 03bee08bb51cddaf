//! Reads the contents of listed files from the guest.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use lacuna_base::wait::{self, PollFlags};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{AgentSocket, PendingRequest, ServiceReply, ServiceRequest};

use super::sealed_stream::SealedStream;

/// A read gives the files that were last asked for, one after the other. It ends early at one that has changed
/// since it was listed. An error means that no more can be had.
pub trait ContentSource: Read {
    fn fetch(&mut self, indices: &[u32]) -> io::Result<()>;

    /// Reads one whole file that the user wants to see, and may yet decline.
    fn preview(&mut self, index: u32, content: &mut [u8]) -> io::Result<()> {
        self.fetch(&[index])?;
        self.read_exact(content)
    }

    /// Hears how many changes are done, of how many, and how many of the whole review's are still unsaved. An
    /// error stops the saving.
    fn advance(&mut self, done: usize, all: usize, unsaved: usize) -> io::Result<()>;

    /// Hears, after each save, how many changes would be lost if the session ended now.
    fn note_unsaved(&mut self, _count: usize) {}
}

/// Shows how many changes are done, and of how many.
type ShowProgress<'a> = &'a dyn Fn(usize, usize);

/// The contents as the guest's agent gives them.
pub struct GuestContents<'a> {
    agent_socket: &'a AgentSocket,
    is_stopped: &'a dyn Fn() -> bool,
    show_progress: ShowProgress<'a>,
    /// The least time between two calls of `show_progress`.
    pace: Duration,
    last_shown: Instant,
    progress: (usize, usize),
    /// A count of unsaved changes that the agent service has yet to hear.
    unsaved: Option<usize>,
    /// A pipe, since a guest that has taken the monitor over could keep a file open.
    stream: Option<(PipeReader, PendingRequest)>,
    seals_previews: bool,
}

impl<'a> GuestContents<'a> {
    /// `is_stopped` tells whether the user has stopped the transfer.
    pub fn new(agent_socket: &'a AgentSocket, is_stopped: &'a dyn Fn() -> bool) -> Self {
        Self {
            agent_socket,
            is_stopped,
            show_progress: &|_, _| {},
            pace: Duration::MAX,
            last_shown: Instant::now(),
            progress: (0, 0),
            unsaved: None,
            stream: None,
            seals_previews: false,
        }
    }

    pub fn with_progress(self, pace: Duration, show_progress: ShowProgress<'a>) -> Self {
        Self { pace, show_progress, ..self }
    }

    /// For a process that has private memory.
    pub fn with_sealed_previews(self) -> Self {
        Self { seals_previews: true, ..self }
    }

    /// Returns the error with which the agent service has ended the request, if it has.
    fn finish(&mut self, client: &PendingRequest) -> io::Result<()> {
        loop {
            self.wait(client.0.as_fd())?;
            if client.next_reply()? == ServiceReply::Done {
                return Ok(());
            }
        }
    }

    fn check(&mut self) -> io::Result<()> {
        if let (done, all @ 1..) = self.progress
            && self.last_shown.elapsed() > self.pace
        {
            self.last_shown = Instant::now();
            (self.show_progress)(done, all);
        }
        if (self.is_stopped)() { Err(io::Error::other("you have stopped it")) } else { Ok(()) }
    }

    fn wait(&mut self, file: BorrowedFd) -> io::Result<()> {
        const CHECK_INTERVAL: Duration = Duration::from_millis(100);
        // The session can end in the middle of a save. While the pipe has data, the agent service may be stuck
        // writing to it, and would take no request.
        if let Some(count) = self.unsaved.take_if(|_| !wait::is_ready(file, PollFlags::IN)) {
            self.note_unsaved(count);
        }
        loop {
            self.check()?;
            if wait::until_ready(file, PollFlags::IN, Some(Instant::now() + CHECK_INTERVAL))? {
                return Ok(());
            }
        }
    }
}

impl Read for GuestContents<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((mut pipe, client)) = self.stream.take() else { return Ok(0) };
        self.wait(pipe.as_fd())?;
        let count = pipe.read(buffer)?;
        if count > 0 {
            self.stream = Some((pipe, client));
            return Ok(count);
        }
        self.finish(&client).map(|()| 0)
    }
}

/// A stream to the agent service, whose reads the user can stop.
struct Stoppable<'a, 'b>(UnixStream, &'a mut GuestContents<'b>);

impl Read for Stoppable<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.wait(self.0.as_fd())?;
        self.0.read(buffer)
    }
}

impl Write for Stoppable<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl ContentSource for GuestContents<'_> {
    fn fetch(&mut self, indices: &[u32]) -> io::Result<()> {
        // The agent service may be waiting to write into the last pipe.
        self.stream = None;
        let (pipe, theirs) = io::pipe()?;
        let request =
            ServiceRequest::Fetch { indices: indices.into(), pipe: Descriptor::new(theirs) };
        self.stream = Some((pipe, self.agent_socket.ask(&request)?));
        Ok(())
    }

    fn preview(&mut self, index: u32, content: &mut [u8]) -> io::Result<()> {
        if !self.seals_previews {
            return self.fetch(&[index]).and_then(|()| self.read_exact(content));
        }
        self.stream = None;
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        let client = self
            .agent_socket
            .ask(&ServiceRequest::Preview { index, stream: Descriptor::new(theirs) })?;
        let outcome =
            SealedStream::accept(Stoppable(ours, self)).and_then(|mut it| it.read_exact(content));
        outcome.or_else(|error| self.finish(&client).and(Err(error)))
    }

    fn advance(&mut self, done: usize, all: usize, unsaved: usize) -> io::Result<()> {
        self.progress = (done, all);
        self.unsaved = Some(unsaved);
        self.check()
    }

    fn note_unsaved(&mut self, count: usize) {
        let _ended = self.agent_socket.ask(&ServiceRequest::Unsaved(count));
    }
}
