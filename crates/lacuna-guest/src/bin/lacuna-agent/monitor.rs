//! The agent's streams to the monitor.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use lacuna_base::frame;
use lacuna_guest::messages::{
    AgentCommand, AgentEvent, EVENTS_PORT, HOST_CID, MAX_COMMAND_FRAME, MONITORS_PORT,
    REQUESTS_PORT, Resumption,
};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, VsockAddr, accept4, bind, connect, getpeername,
    listen, socket,
};

use crate::lock;

/// The standard library has no type for vsock, and this one reads, writes and shuts down any socket.
pub type Stream = UnixStream;

pub struct Monitor {
    listener: OwnedFd,
    /// The agent's own stream. A thread holds the lock while it writes a message.
    stream: Mutex<Option<Arc<Stream>>>,
}

fn bound(port: u32) -> io::Result<OwnedFd> {
    const ANY: u32 = u32::MAX;
    let socket = socket(AddressFamily::Vsock, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    bind(socket.as_raw_fd(), &VsockAddr::new(ANY, port))?;
    Ok(socket)
}

/// Opens a stream from a port of the guest's to one of the monitor's.
pub fn open_stream(from: u32, to: u32) -> io::Result<Stream> {
    let stream = bound(from)?;
    // The usual two seconds are too few on a host that is swapping.
    while let Err(error) = connect(stream.as_raw_fd(), &VsockAddr::new(HOST_CID, to)) {
        if error != nix::Error::ETIMEDOUT {
            return Err(error.into());
        }
    }
    Ok(stream.into())
}

impl Monitor {
    pub fn listen() -> io::Result<Self> {
        let listener = bound(REQUESTS_PORT)?;
        listen(&listener, Backlog::MAXCONN)?;
        Ok(Self { listener, stream: Mutex::default() })
    }

    /// Opens the agent's own stream, as it must again each time that the machine is restored.
    pub fn connect(&self) -> io::Result<Option<Resumption>> {
        // A stream that broke is closed first, which frees the port.
        *lock(&self.stream) = None;
        let stream = open_stream(EVENTS_PORT, MONITORS_PORT)?;
        *lock(&self.stream) = Some(stream.into());
        let AgentCommand::Hello(resumption) = self.next_command()? else {
            return Err(io::Error::other("the monitor's commands came out of turn"));
        };
        self.tell(&AgentEvent::CanReview)?;
        self.tell(&AgentEvent::SetsClock).map(|()| resumption)
    }

    pub fn tell(&self, event: &AgentEvent) -> io::Result<()> {
        frame::send(lock(&self.stream).as_deref().ok_or(io::ErrorKind::NotConnected)?, event)
    }

    pub fn next_command(&self) -> io::Result<AgentCommand> {
        let stream = lock(&self.stream).clone().ok_or(io::ErrorKind::NotConnected)?;
        frame::receive(&*stream, MAX_COMMAND_FRAME)
    }

    /// Accepts the monitor's next stream. The guest's own programs can connect too, and are dropped.
    pub fn next_request(&self) -> io::Result<Stream> {
        loop {
            let stream = accept4(&self.listener, SockFlag::SOCK_CLOEXEC)?;
            if getpeername::<VsockAddr>(stream.as_raw_fd()).is_ok_and(|peer| peer.cid() == HOST_CID)
            {
                return Ok(stream.into());
            }
        }
    }
}
