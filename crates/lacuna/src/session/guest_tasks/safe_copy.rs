//! `lacuna open --safe-copy`. This session's guest writes the copies, and never gets an original. Each original goes to
//! a session of its own, the renderer, whose monitor sends this one the pixels, encrypted.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::UNIX_EPOCH;

use anyhow::{Result, bail};
use lacuna_files::review::{Destinations, ImportedOriginal};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{
    AgentSocket, MemfdPayload, PendingRequest, ServiceReply, ServiceRequest,
};
use lacuna_protocol::guest::safe_copy::{MAX_PAGES, Outcome, RENDER, WRITE};
use lacuna_protocol::guest::{AGENT, IMPORTS, JobSpec, numbered};
use rustix::fs::OFlags;

use crate::config::SessionConfig;
use crate::session::helper::HelperSession;
use crate::ui::message::say;
use crate::ui::terminal::{nowhere, own_copy};

/// The status of an agent that does not know the command.
const UNKNOWN_COMMAND: u8 = 2;

/// What the session is to do.
pub struct SafeCopyPlan {
    /// Each renderer's configuration, and the host's path for its copy.
    pub copies: VecDeque<(SessionConfig, PathBuf)>,
    pub has_window: bool,
    /// The guest tells its progress on standard error.
    pub uses_terminal: bool,
}

enum Stage {
    /// The renderer's monitor speaks first, once its guest has the original.
    Starting(UnixStream),
    Writing(PendingRequest),
}

struct CurrentCopy {
    original: PathBuf,
    /// In the guest's `~/Imported`.
    name: OsString,
    stage: Stage,
    _renderer: HelperSession,
}

pub struct SafeCopies {
    plan: SafeCopyPlan,
    current: Option<CurrentCopy>,
    names: Vec<OsString>,
    has_failed: bool,
}

/// Runs one half of a safe copy in the guest, with `peer` as its standard input and output.
fn run_linked(
    agent_socket: &AgentSocket,
    arguments: Vec<OsString>,
    (peer, speaks_first): (OwnedFd, bool),
    errors: Descriptor,
) -> io::Result<PendingRequest> {
    rustix::fs::fcntl_setfl(&peer, OFlags::NONBLOCK)?;
    let task = MemfdPayload::pack(&JobSpec { arguments, ..JobSpec::default() })?;
    let peer = Descriptor::new(peer);
    agent_socket.ask(&ServiceRequest::RunLinked { task, peer, speaks_first, errors })
}

/// The renderer's half, for the imported file `name`. This process's standard input leads to the writer's session.
pub fn render(agent_socket: &AgentSocket, name: &OsString) -> io::Result<PendingRequest> {
    let arguments = vec![AGENT.into(), RENDER.into(), Path::new(IMPORTS).join(name).into()];
    let peer = io::stdin().as_fd().try_clone_to_owned()?;
    run_linked(agent_socket, arguments, (peer, true), Descriptor::new(nowhere()?))
}

/// Why the copy is not whole, if it is not.
fn complaint(status: u8, has_window: bool) -> Option<String> {
    let cause = match Outcome::of_status(status) {
        Some(Outcome::Whole) => return None,
        Some(Outcome::Flawed) => {
            return Some("some pages of its safe copy are missing or may be incomplete".into());
        }
        Some(Outcome::Unsupported) => {
            "a file of its type has no pages; `lacuna open` without --safe-copy shows it"
        }
        Some(Outcome::Unreadable) => "it could not be read, and may be damaged",
        Some(Outcome::NoPassword) if has_window => "it needs a password",
        Some(Outcome::NoPassword) => "it needs a password, which Lacuna asks for only in a window",
        Some(Outcome::TooManyPages) => &format!("it has more than {MAX_PAGES} pages"),
        Some(Outcome::BadStream) => {
            "the session that read it has stopped, or sent something other than pages"
        }
        Some(Outcome::Cancelled) => "you cancelled it",
        None if status == UNKNOWN_COMMAND => {
            "the checkpoint's guest is too old for that; use --no-checkpoint"
        }
        None => "the PDF could not be written; the session's disk may be full",
    };
    Some(format!("there is no safe copy, since {cause}"))
}

impl SafeCopies {
    pub fn start(plan: SafeCopyPlan, destinations: &Destinations) -> Result<Self> {
        let mut this = Self { plan, current: None, names: Vec::new(), has_failed: false };
        this.start_next(destinations)?;
        Ok(this)
    }

    fn start_next(&mut self, destinations: &Destinations) -> Result<()> {
        // The last renderer is wiped first, so that no two originals are ever open at once.
        self.current = None;
        let Some((config, on_host)) = self.plan.copies.pop_front() else { return Ok(()) };
        let mut names = (1..).map(|it| numbered(on_host.file_name().unwrap_or_default(), it));
        let name = names.find(|it| !self.names.contains(it)).unwrap_or_default();
        self.names.push(name.clone());
        let (on_host, sent) = (on_host.into(), UNIX_EPOCH.elapsed()?);
        destinations.add(&ImportedOriginal {
            name: name.clone(),
            on_host,
            sent,
            is_document: true,
        })?;
        let original = config.documents().iter().collect();
        let (_renderer, peer) = HelperSession::start(&config, Stdio::null(), "")?;
        self.current =
            Some(CurrentCopy { original, name, stage: Stage::Starting(peer), _renderer });
        Ok(())
    }

    /// Readable when [`SafeCopies::handle_event`] has something.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.current.as_ref().map(|current| match &current.stage {
            Stage::Starting(peer) => peer.as_fd(),
            Stage::Writing(client) => client.0.as_fd(),
        })
    }

    /// Returns the exit status, once every copy is made or has failed.
    pub fn handle_event(
        &mut self,
        agent_socket: &AgentSocket,
        destinations: &Destinations,
    ) -> Result<Option<u8>> {
        let Some(current) = &mut self.current else { bail!("no copy is under way") };
        let complaint = match &current.stage {
            Stage::Starting(peer) => {
                current.stage =
                    Stage::Writing(self.plan.write(agent_socket, &current.name, peer)?);
                return Ok(None);
            }
            Stage::Writing(client) => match client.next_reply() {
                Ok(ServiceReply::Exited(status) | ServiceReply::Abandoned(status)) => {
                    if Outcome::of_status(status) == Some(Outcome::Cancelled) {
                        self.plan.copies.clear();
                    }
                    complaint(status, self.plan.has_window)
                }
                Ok(_) => return Ok(None),
                Err(_) => {
                    Some("there is no safe copy, since one of its two sessions has ended".into())
                }
            },
        };
        let complaint = complaint.map(|it| format!("{}: {it}", current.original.display()));
        // The renderer's own message, which may have the cause, comes first.
        self.current = None;
        self.has_failed |= complaint.inspect(|it| say(it)).is_some();
        self.start_next(destinations)?;
        Ok(self.current.is_none().then_some(self.has_failed.into()))
    }
}

impl SafeCopyPlan {
    fn write(
        &self,
        agent_socket: &AgentSocket,
        name: &OsString,
        peer: &UnixStream,
    ) -> Result<PendingRequest> {
        let start: &[&str] = if self.has_window { &[] } else { &["env", "-u", "DISPLAY"] };
        let words = start.iter().chain(&[AGENT, WRITE]).map(OsString::from);
        let arguments = words.chain([Path::new(IMPORTS).join(name).into()]).collect();
        let errors = match self.uses_terminal {
            true => own_copy(io::stderr(), OFlags::WRONLY)?,
            false => Descriptor::new(nowhere()?),
        };
        Ok(run_linked(agent_socket, arguments, (peer.try_clone()?.into(), false), errors)?)
    }
}
