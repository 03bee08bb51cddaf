//! A program in the guest that has this process's standard streams: `lacuna exec`'s, or `lacuna shell`'s.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_monitor::console::{SavedTerminal, undo_guest_modes};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{
    AgentSocket, KILLED, MemfdPayload, PendingRequest, ServiceReply, ServiceRequest,
};
use lacuna_protocol::guest::{JobControl, JobSpec, JobTerminal};
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::OFlags;

use super::agent_wait::AgentWait;
use super::descriptors::CarriedDescriptors;
use crate::host::read;
use crate::ui::job_control::{self, Reach, SessionTitle};
use crate::ui::terminal::{is_in_foreground, nowhere, own_copy};

pub struct Program {
    client: Arc<PendingRequest>,
    /// It is false for a primary's child, whose warden is not the shell's job.
    follows_signals: bool,
    title: Option<SessionTitle>,
    pub descriptors: CarriedDescriptors,
    /// The status of a program that has ended, while its descriptors' last output arrives.
    status: Option<u8>,
    /// The terminal's settings, if the agent service makes it raw.
    terminal: Option<SavedTerminal>,
    /// `lacuna shell` sets it, to say why nothing happens yet.
    pub agent_wait: Option<AgentWait>,
    has_exited: bool,
    /// The user has ended the session under it, or before it started.
    pub is_abandoned: bool,
    last_quit: Option<Instant>,
}

/// Two Ctrl-\ within this time end it, since a program that gets no keys may have no other way out.
const IN_A_ROW: Duration = Duration::from_secs(2);

/// A shell sends no signal when it brings a running job to the foreground.
const FOREGROUND_POLL: Duration = Duration::from_millis(200);

/// Whether the command was started with this signal ignored, as under `nohup`. A signalfd gets it all the same.
pub fn is_ignored(signal: u8) -> bool {
    let status = read("/proc/self/status");
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:\t"));
    mask.and_then(|it| u64::from_str_radix(it, 16).ok())
        .is_some_and(|it| it >> (signal - 1) & 1 == 1)
}

fn outputs_are_one() -> bool {
    let identity = |stream: BorrowedFd| rustix::fs::fstat(stream).map(|it| (it.st_dev, it.st_ino));
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}

/// A job in the background must not take the shell's keys.
fn has_input() -> bool {
    !io::stdin().is_terminal() || is_in_foreground(io::stdin())
}

fn size() -> [u16; 2] {
    let size = rustix::termios::tcgetwinsize(io::stdout())
        .or_else(|_| rustix::termios::tcgetwinsize(io::stderr()));
    size.map_or([0; 2], |it| [it.ws_row, it.ws_col])
}

impl Program {
    /// Those that [`Program::signal`] wants, beside the ones that end a process.
    pub fn signals() -> SigSet {
        Signal::SIGWINCH | Signal::SIGTSTP
    }

    /// The terminal is raw only if it is both the input and the output, so that pipelines keep theirs.
    pub fn start(
        agent_socket: &AgentSocket,
        arguments: Vec<OsString>,
        is_main: bool,
    ) -> Result<Self> {
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let has_input = has_input();
        let is_raw = has_input && input.is_terminal() && output.is_terminal();
        let streams = [is_raw, output.is_terminal(), errors.is_terminal()];
        let terminal = streams.contains(&true).then(|| JobTerminal {
            streams,
            size: size(),
            kind: std::env::var_os("TERM"),
        });
        let saved = is_raw.then(|| input.as_fd().try_clone_to_owned()).transpose()?;
        let saved = saved.map(|file| SavedTerminal::of(std::fs::File::from(file).into()));
        let input =
            if has_input { own_copy(input, OFlags::RDONLY)? } else { Descriptor::new(nowhere()?) };
        let streams = [input, own_copy(output, OFlags::WRONLY)?, own_copy(errors, OFlags::WRONLY)?];
        let task = JobSpec { arguments, terminal, joins_errors: outputs_are_one(), is_main };
        let client =
            agent_socket.ask(&ServiceRequest::Run { task: MemfdPayload::pack(&task)?, streams })?;
        let follows_signals = !task.is_of_child();
        if follows_signals {
            client.0.send(&ServiceRequest::FollowSignals)?;
        }
        Ok(Self {
            client: client.into(),
            follows_signals,
            descriptors: CarriedDescriptors::default(),
            status: None,
            title: (is_raw && follows_signals).then(SessionTitle::show).flatten(),
            terminal: saved,
            agent_wait: None,
            has_exited: false,
            is_abandoned: false,
            last_quit: None,
        })
    }

    /// Readable when [`Program::handle_event`] has something.
    pub fn source(&self) -> BorrowedFd<'_> {
        self.status.and(self.descriptors.source()).unwrap_or(self.client.0.as_fd())
    }

    /// Returns its status, once it has one.
    pub fn handle_event(&mut self) -> Result<Option<u8>> {
        if self.status.is_some() {
            self.descriptors.handle_event()?;
            return Ok(self.status.filter(|_| self.descriptors.source().is_none()));
        }
        let status = match self.client.next_reply()? {
            ServiceReply::Exited(status) => {
                self.descriptors.finish();
                self.status = self.descriptors.source().map(|_| status);
                status
            }
            ServiceReply::Abandoned(status) => {
                self.is_abandoned = true;
                status
            }
            ServiceReply::Waiting => {
                self.agent_wait.map(|wait| wait.explain(&self.client)).transpose()?;
                return Ok(None);
            }
            ServiceReply::Suspended => return self.suspend().map(|()| None),
            ServiceReply::Signalled { is_typed } => {
                job_control::note_fatal_signal(if is_typed {
                    Reach::Group
                } else {
                    Reach::Process
                });
                return Ok(None);
            }
            _ => return Ok(None),
        };
        self.has_exited = status < 128;
        Ok(self.status.is_none().then_some(status))
    }

    /// Stops this process, and lets the program go on when the shell continues it.
    fn suspend(&mut self) -> Result<()> {
        let had_title = self.title.take().is_some();
        job_control::suspend(if self.terminal.is_some() { Reach::Group } else { Reach::Process });
        let resume = |client: &PendingRequest, has_input| {
            client.0.send(&ServiceRequest::Resume { has_input })?;
            client.0.send(&ServiceRequest::ControlJob(JobControl::Resize(size())))
        };
        let is_in_front = has_input();
        let _ended = resume(&self.client, is_in_front);
        self.title = (had_title && is_in_front).then(SessionTitle::show).flatten();
        let client = Arc::downgrade(&self.client);
        if !is_in_front {
            std::thread::Builder::new().spawn(move || {
                while !has_input() {
                    std::thread::sleep(FOREGROUND_POLL);
                }
                client.upgrade().map(|client| resume(&client, true))
            })?;
        }
        Ok(())
    }

    pub fn quit(&self) {
        let _ended = self.client.0.send(&ServiceRequest::ControlJob(JobControl::Quit));
    }

    /// Returns a status if the user gives the program up.
    pub fn signal(&mut self, number: u8) -> Option<u8> {
        let control = match Signal::try_from(i32::from(number)).ok()? {
            Signal::SIGWINCH => JobControl::Resize(size()),
            _ if is_ignored(number) => return None,
            Signal::SIGTSTP => {
                let _ended =
                    self.follows_signals.then(|| self.client.0.send(&ServiceRequest::Suspend));
                return None;
            }
            Signal::SIGQUIT
                if self
                    .last_quit
                    .replace(Instant::now())
                    .is_some_and(|it| it.elapsed() < IN_A_ROW) =>
            {
                return Some(KILLED);
            }
            _ => JobControl::Signal(number),
        };
        let _ended = self.client.0.send(&ServiceRequest::ControlJob(control));
        None
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if self.terminal.take().is_some() && !self.has_exited {
            undo_guest_modes(io::stdout());
        }
    }
}
