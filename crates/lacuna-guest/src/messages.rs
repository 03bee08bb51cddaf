//! What crosses vsock. It is session data, so nothing that can hold any has `Debug`. The agent opens one stream, for
//! [`AgentEvent`]s and [`AgentCommand`]s. The monitor opens another for each [`StreamRequest`]. A checkpoint holds
//! the agent of the release that made it, so variants are only ever added, at the end; `tests/stored_messages.rs` has
//! the bytes that must stay.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::changes::{Change, MAX_PATH, ReviewReason};
use crate::scope::ExecScope;

pub const HOST_CID: u32 = 2;
pub const GUEST_CID: u32 = 3;
pub const MONITORS_PORT: u32 = 1024;
/// The agent's own stream comes from this port, and it listens on the next. In the guest, only root can bind these
/// two.
pub const EVENTS_PORT: u32 = 1023;
pub const REQUESTS_PORT: u32 = 1022;

/// The limit for a frame that can hold a command line. Linux allows a program 6 MiB of arguments and environment.
pub const MAX_COMMAND_FRAME: usize = 8 << 20;
/// The limit for the frame of an [`AgentEvent`], or of one [`Change`].
pub const MAX_EVENT_FRAME: usize = 2 * MAX_PATH + 128;

/// A window that is open for longer after it was asked to close is one that the user has chosen to keep.
pub const CLOSING_TIME: Duration = Duration::from_mins(1);
pub const MAX_CLIPBOARD: u64 = 1 << 20;
pub const MAX_PASTED_PICTURE: u64 = 32 << 20;
/// The most children that a primary runs at once.
pub const MAX_CHILDREN: usize = 32;
/// What a primary can send to a child's command.
pub const CHILD_SIGNALS: [(&str, u8); 8] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("KILL", 9),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("TERM", 15),
];

#[derive(Serialize, Deserialize)]
pub enum AgentEvent {
    /// Twice a second, while the agent is watching a USB keyboard.
    Watching,
    /// The user has pressed the chord.
    ReturnInput,
    /// A list of one file, as the first released agent sends it.
    Offer {
        name: Vec<u8>,
        size: u64,
    },
    /// A program of `lacuna exec` has connected to the display. Answered by [`AgentCommand::WindowIsOpen`].
    WantsWindow,
    NoCompositor,
    /// Answered by [`AgentCommand::Forked`], and the next one waits for that.
    Fork {
        takes_terminal: bool,
    },
    SignalChild {
        child: u32,
        signal: u8,
    },
    /// The agent takes [`StreamRequest::Review`], [`StreamRequest::CloseWindows`] and [`StreamRequest::ImportFolder`].
    CanReview,
    /// One more entry of the next list.
    Change(Change),
    /// Ends the list. Answered by [`AgentCommand::Verdict`], and the next list waits for that.
    Listed(ReviewReason),
    /// So many files and folders could not be listed, or kept changing.
    Unlisted(u64),
    /// A program has run out of memory.
    OutOfMemory,
    /// The agent takes [`AgentCommand::SetClock`].
    SetsClock,
}

#[derive(Serialize, Deserialize)]
pub enum AgentCommand {
    /// The second command under `lacuna exec`.
    Configure(Box<ExecEnvironment>),
    ControlJob {
        job: u32,
        control: JobControl,
    },
    Verdict(ReviewVerdict),
    WindowIsOpen,
    /// The first command on each connection.
    Hello(Option<Resumption>),
    /// The child has its copy of the machine, and this number.
    Forked(Result<u32, ForkError>),
    ChildEnded {
        child: u32,
        status: u8,
    },
    /// Before a verdict: these entries of the list were neither saved nor declined, so the next list has them.
    Undecided(Vec<u32>),
    /// The host's clock has jumped, as over a suspend, and now shows this time since 1970.
    SetClock(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ForkError {
    NotPrimary,
    TooMany,
    /// The host's terminal says why.
    Failed,
}

/// The machine has started from a checkpoint, or as a child.
#[derive(Clone, Serialize, Deserialize)]
pub struct Resumption {
    /// Since 1970.
    pub time: Duration,
    pub seed: [u8; 32],
    pub network: NetworkChange,
}

/// What the network card is connected to now, compared with when the machine was saved.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NetworkChange {
    Same,
    Gone,
    /// Another network. A bridge also gives the card its MAC address.
    Other(Option<[u8; 6]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobControl {
    Signal(u8),
    Resize([u16; 2]),
    /// Nobody reads this one of the job's streams any more.
    Close(ChunkKind),
    /// Ends the program, and the wait for what it has left running.
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReviewVerdict {
    Saved,
    Declined,
    /// The user wants no others either.
    DeclinedAll,
    /// There is nobody to ask, or the user has put it off.
    Unasked,
}

#[derive(Serialize, Deserialize)]
pub enum StreamRequest {
    /// The job's input follows. [`ChunkKind`]s come back.
    Run { job: u32, task: JobSpec },
    /// So many bytes follow. If they were stored, one comes back: the number in the name, as in `a (2).pdf`.
    /// For an executable file, the request's frame ends in a further `true`, which an older agent ignores.
    Import { name: OsString, size: u64 },
    /// So many bytes follow, for the clipboard. One byte comes back if it has them.
    Paste { size: u64 },
    /// The file of a [`AgentEvent::Offer`] comes back.
    Export,
    /// The selected text comes back, or else the clipboard's.
    Copy,
    /// The contents of these entries of the open list come back, one after the other. The stream ends early
    /// at a file that has changed since it was listed.
    Fetch(Vec<u32>),
    /// The agent lists the session's changes. One byte comes back once the lists are answered.
    Review(ChangeFilter),
    /// Asks each window to close, as a desktop does. One byte comes back once they have, within that time.
    CloseWindows { patience: Option<Duration> },
    /// Frames of `Option<Change>` follow until `None`, each file's with its content. The answer is an import's.
    ImportFolder { name: OsString },
    /// The agent lists the new and changed files, and the session goes on. Once that is answered, one byte comes back,
    /// which is 0 if there were none.
    OfferChanges(ChangeFilter),
    /// Like a paste, for a picture in PNG.
    PastePicture { size: u64 },
}

/// Which changes the agent is to list.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChangeFilter {
    /// Under `lacuna exec`, which paths count as the user's work.
    pub scope: Option<ExecScope>,
    /// For `--save`: only those at or under these paths, which are written as a [`Change`]'s.
    pub only: Option<Vec<OsString>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobSpec {
    /// The program and its arguments. With none, the user's shell runs.
    pub arguments: Vec<OsString>,
    pub terminal: Option<JobTerminal>,
    /// Output and errors go to one file, and must keep their order.
    pub joins_errors: bool,
    /// Whether it is the program of `lacuna exec`, `lacuna open` or a primary's child.
    pub is_main: bool,
}

impl JobSpec {
    /// A primary's child runs the command that its guest gave before the fork, so the host names none.
    pub fn is_of_child(&self) -> bool {
        self.is_main && self.arguments.is_empty()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JobTerminal {
    /// Which of the three standard streams are the terminal. If standard input is, the host's terminal is in raw
    /// mode.
    pub streams: [bool; 3],
    /// Rows and columns.
    pub size: [u16; 2],
    pub kind: Option<OsString>,
}

/// The first byte of a chunk of a job's output. Two bytes of length follow, and then that many. An empty chunk of
/// output or errors says that this stream has outlived the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum ChunkKind {
    Started,
    Output,
    Errors,
    /// It holds the status in one byte, and has a second if a signal has ended the program. The first released agent
    /// makes its offers after it, before it ends the stream.
    Exited,
    /// It holds the signal that has stopped a program on a terminal.
    Stopped,
}

impl ChunkKind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Started, Self::Output, Self::Errors, Self::Exited, Self::Stopped]
            .get(usize::from(byte))
            .copied()
    }

    /// Takes as much of `bytes` as one piece holds.
    pub fn with(self, bytes: &[u8]) -> Vec<u8> {
        let len = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        [&[self as u8][..], &len.to_le_bytes(), &bytes[..len.into()]].concat()
    }
}

/// The user whose programs the agent runs, and their environment.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExecEnvironment {
    pub user: u32,
    pub group: u32,
    pub groups: Vec<u32>,
    pub umask: u32,
    pub host_name: OsString,
    pub folder: OsString,
    pub environment: Vec<(OsString, OsString)>,
    /// With a window: the compositor's variables for the keyboard's layout.
    pub display: Option<Vec<(String, String)>>,
}
