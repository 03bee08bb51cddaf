//! Reads the contents of listed files from the guest.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};

use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{AgentSocket, PendingRequest, ServiceReply, ServiceRequest};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A read gives the files that were last asked for, one after the other. It ends early at one that has changed
/// since it was listed. An error means that no more can be had.
pub trait ContentSource: Read {
    fn fetch(&mut self, indices: &[u32]) -> io::Result<()>;

    /// Hears how many changes are done, of how many. An error stops the saving.
    fn advance(&mut self, done: usize, all: usize) -> io::Result<()>;
}

pub struct GuestContents<'a> {
    agent_socket: &'a AgentSocket,
    /// Shows the progress, and returns whether the user has given up.
    watch: &'a mut dyn FnMut(usize, usize) -> bool,
    progress: (usize, usize),
    /// A pipe, since a guest that has taken the monitor over could keep a file open.
    stream: Option<(PipeReader, PendingRequest)>,
}

impl<'a> GuestContents<'a> {
    pub fn new(
        agent_socket: &'a AgentSocket,
        watch: &'a mut dyn FnMut(usize, usize) -> bool,
    ) -> Self {
        Self { agent_socket, watch, progress: (0, 0), stream: None }
    }

    fn check(&mut self) -> io::Result<()> {
        let is_given_up = (self.watch)(self.progress.0, self.progress.1);
        if is_given_up { Err(io::Error::other("you have stopped it")) } else { Ok(()) }
    }

    fn wait(&mut self, file: BorrowedFd) -> io::Result<()> {
        const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        loop {
            self.check()?;
            if poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&GLANCE)) == Ok(1) {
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
        loop {
            self.wait(client.0.as_fd())?;
            if client.next_reply()? == ServiceReply::Done {
                return Ok(0);
            }
        }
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

    fn advance(&mut self, done: usize, all: usize) -> io::Result<()> {
        self.progress = (done, all);
        self.check()
    }
}
