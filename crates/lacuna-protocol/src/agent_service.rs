//! The agent service is the part of the monitor that talks to the guest's agent. A client sends it a new link through
//! the [`AgentSocket`], with one [`ServiceRequest`] on that link.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

pub use lacuna_base::MemfdPayload;
use lacuna_guest::changes::{Change, ReviewReason};
use lacuna_guest::messages::{
    ChangeFilter, ExecEnvironment, JobControl, JobSpec, NetworkChange, ReviewVerdict,
};

use serde::{Deserialize, Serialize};

use crate::token::{KeyUsage, TokenConfig};
use crate::{Descriptor, Link};

/// The status of a program whose session is ended under it, as if it had been killed.
pub const KILLED: u8 = 128 + 9;

/// So many bytes fit one encrypted record.
pub const MAX_SEALED_PIECE: usize = 8000;

/// What an agent service starts with.
#[derive(Serialize, Deserialize)]
pub struct AgentConfig {
    pub agent_socket: Descriptor,
    /// A byte stream to the desktop process, for [`ToWindow`].
    pub window: Option<Descriptor>,
    /// Whether the warden can put a question to the user.
    pub has_terminal: bool,
    /// It is set for `lacuna exec`, whose window opens only once the guest wants it.
    pub environment: Option<MemfdPayload<ExecEnvironment>>,
    /// It is set for a machine that is restored.
    pub network_change: Option<NetworkChange>,
    pub is_primary: bool,
    pub tokens: Option<TokenConfig>,
}

/// What the user is asked. Only one question is open at a time.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// About the changes that came before it, each in a message of its own. Answered by [`ServiceRequest::Answer`].
    Review(ReviewReason),
    /// Answered by [`ServiceRequest::Consent`].
    MayUse(KeyUsage),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Consent {
    Yes,
    No,
    NoToAll,
}

/// From the agent service to the desktop process. It crosses only encrypted.
#[derive(Serialize, Deserialize)]
pub enum ToWindow {
    /// Answered by [`ServiceRequest::WindowIsOpen`].
    Open,
    /// Whether the guest has an agent that can list its changes.
    CanReview(bool),
    Change(Change),
    Ask(Question),
    Used(KeyUsage),
    /// For a window that replaces a dead one: how often keys were used until then.
    UsedBefore(u64),
}

/// From the agent service to the warden, on the [`AgentSocket`].
#[derive(Serialize, Deserialize)]
pub enum ToWarden {
    /// Only for `--save`, or where there is no window. It is on its way to the disk or the terminal, which keep
    /// it anyway.
    Change(Change),
    Ask(Question),
    Notice(String),
    /// How often the session has used its keys. It is the last message, if they were used at all.
    KeysUsed(u64),
    /// Answered by [`ServiceRequest::Forked`] if it works, and at last by [`ServiceRequest::ChildEnded`].
    Fork {
        child: u32,
        takes_terminal: bool,
    },
    SignalChild {
        child: u32,
        signal: u8,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ServiceRequest {
    /// [`ServiceRequest::ControlJob`] can follow on the same link.
    Run {
        task: MemfdPayload<JobSpec>,
        streams: [Descriptor; 3],
    },
    /// Runs a program whose standard input and output lead to another session's, encrypted. The service agrees keys
    /// with that session's on `peer`, which must not block.
    RunLinked {
        task: MemfdPayload<JobSpec>,
        peer: Descriptor,
        speaks_first: bool,
        errors: Descriptor,
    },
    ControlJob(JobControl),
    /// The job's client wants [`ServiceReply::Suspended`] and [`ServiceReply::Signalled`].
    FollowSignals,
    /// Stops the job's program, and gives its terminal back.
    Suspend,
    /// Lets it go on. In the background, it gets no input from a terminal.
    Resume {
        has_input: bool,
    },
    /// Answered by [`ServiceReply::Imported`].
    Import {
        name: OsString,
        file: Descriptor,
        is_program: bool,
    },
    /// Answered like an import. The folder's entries follow on the same link, and then
    /// [`ServiceRequest::FolderEnds`].
    ImportFolder {
        name: OsString,
    },
    /// A file comes with a descriptor for its content.
    FolderEntry(Change, Option<Descriptor>),
    FolderEnds,
    Paste(Descriptor),
    PastePicture(Descriptor),
    Copy(Descriptor),
    /// Has the agent list its changes. The reply comes once its lists are answered.
    Review(MemfdPayload<ChangeFilter>),
    /// The same for the new and changed files of a session that goes on.
    OfferChanges(MemfdPayload<ChangeFilter>),
    /// Writes these files of the open list into the pipe, one after the other.
    Fetch {
        indices: Vec<u32>,
        pipe: Descriptor,
    },
    /// Writes one file of the open list, for a diff in the window. The service agrees keys on the stream, which must not
    /// block, and seals the content in pieces of at most [`MAX_SEALED_PIECE`] bytes.
    Preview {
        index: u32,
        stream: Descriptor,
    },
    Answer {
        verdict: ReviewVerdict,
        /// The entries that were neither saved nor declined.
        undecided: MemfdPayload<Vec<u32>>,
    },
    /// Part of the open list is saved, and so many of its changes are not.
    Unsaved(usize),
    /// It fails if a window is still open after that time.
    CloseWindows {
        patience: Option<Duration>,
    },
    Consent(Consent),
    /// Writes the tokens' log into this file, as one frame.
    ReadLog(Descriptor),
    WindowIsOpen,
    /// The window's process has died. This stream leads to the next, unless there will be none.
    ReplaceWindow(Option<Descriptor>),
    Forked,
    ChildEnded {
        child: u32,
        status: u8,
    },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServiceReply {
    /// The guest's agent is not there yet. Another reply follows.
    Waiting,
    /// The agent has the request. Another reply follows.
    Begun,
    Done,
    /// The guest has no changes to offer.
    Unchanged,
    /// The job is stopped until [`ServiceRequest::Resume`].
    Suspended,
    /// The status in the next reply stands for a signal. `is_typed` says that it came of Ctrl-C on a raw terminal.
    Signalled {
        is_typed: bool,
    },
    Exited(u8),
    /// The user has given the program up, which counts as that status. No review follows.
    Abandoned(u8),
    /// The name's number in the guest: 1 for `a.pdf`, 2 for `a (2).pdf`.
    Imported(u8),
    /// The text is Lacuna's own, and never the guest's.
    Failed(String),
}

pub struct AgentSocket(pub Link<Descriptor, ToWarden>);

impl AgentSocket {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self(Link::new(socket.into()))
    }

    pub fn ask(&self, request: &ServiceRequest) -> io::Result<PendingRequest> {
        let (link, theirs) = Link::pair()?;
        link.send(request)?;
        self.0.send(&Descriptor::new(theirs)).or(Err(PendingRequest::session_is_over()))?;
        Ok(PendingRequest(link))
    }
}

/// A request that is under way. Dropping it gives the request up.
pub struct PendingRequest(pub Link<ServiceRequest, ServiceReply>);

impl PendingRequest {
    fn session_is_over() -> io::Error {
        io::Error::other("the session has ended")
    }

    /// A [`ServiceReply::Failed`] becomes an error.
    pub fn next_reply(&self) -> io::Result<ServiceReply> {
        match self.0.receive()?.ok_or_else(Self::session_is_over)? {
            ServiceReply::Failed(cause) => Err(io::Error::other(cause)),
            reply => Ok(reply),
        }
    }

    /// Returns the last reply.
    pub fn outcome(&self) -> io::Result<ServiceReply> {
        loop {
            match self.next_reply()? {
                ServiceReply::Waiting | ServiceReply::Begun => {}
                reply => return Ok(reply),
            }
        }
    }

    pub fn wait(&self) -> io::Result<()> {
        self.outcome().map(drop)
    }
}
