//! The warden's side of the agent service's socket: programs, imports, and questions on the terminal.

mod children;
mod document;
mod folder;
mod import;
mod program;
mod question;
mod review;
mod workload;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};
use lacuna_files::review::{Destinations, SaveRules};
use lacuna_protocol::agent_service::{
    AgentConfig, AgentSocket, MemfdPayload, Question, ServiceRequest, ToWarden,
};
use lacuna_protocol::guest::{ChangeList, ExecEnvironment};
use lacuna_protocol::saving::{self, Moment, Pending};
use lacuna_protocol::{Descriptor, Link};
use rustix::net::{Shutdown, shutdown};

use self::children::Children;
pub use self::import::{Import, send};
pub use self::program::shell;
use self::workload::{Purpose, Workload};
use crate::ui::message::say;
use crate::ui::terminal;

/// What the warden gives a command that wants something of its session.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Admission {
    pub agent_socket: Descriptor,
    /// For `lacuna send`, which records where each import came from.
    destinations: Descriptor,
    /// `--require` can rule that out.
    allows_terminal: bool,
    /// A primary's socket for saving it.
    pub saver: Option<Descriptor>,
}

impl Admission {
    pub fn socket_for_terminal(self) -> Result<AgentSocket> {
        ensure!(
            self.allows_terminal,
            "a terminal is exposed, and the session's --require rules that out"
        );
        Ok(AgentSocket::new(self.agent_socket.into_file()?))
    }
}

/// What a session is for, and ends with.
pub enum Main {
    Program(Vec<OsString>, Box<ExecEnvironment>),
    /// The first of the imports.
    Document,
    /// The command that the guest's agent has kept for it.
    Child,
    /// Being saved into this file.
    Checkpoint(Descriptor, Moment),
    /// Its own command line, for its children. It ends by itself.
    Primary(Vec<OsString>),
}

/// Dropping it ends an open question and the children, waits for a file that is being saved, and tells
/// how often keys were used.
pub struct GuestTasks {
    agent_socket: Arc<AgentSocket>,
    allows_terminal: bool,
    pub destinations: Arc<Destinations>,
    pub workload: Workload,
    /// Until it opens.
    main: Option<Main>,
    /// A public machine's.
    saver: Option<saving::CheckpointSocket>,
    checkpoint: Option<Pending<()>>,
    asker: Option<JoinHandle<Option<u64>>>,
}

impl GuestTasks {
    /// Also returns the agent service's configuration.
    pub fn new(
        (imports, rules): (Vec<Import>, &SaveRules),
        main: Option<Main>,
        allows_terminal: bool,
    ) -> Result<(Self, AgentConfig)> {
        let (purpose, setting) = match &main {
            Some(Main::Program(arguments, setting)) => {
                (Purpose::Program(arguments.clone()), Some(MemfdPayload::pack(&**setting)?))
            }
            Some(Main::Child) => (Purpose::Program(Vec::new()), None),
            Some(Main::Document) => (Purpose::Document, None),
            _ => (Purpose::System, None),
        };
        let ((agent_socket, theirs), has_terminal) =
            (Link::pair()?, allows_terminal && terminal::can_ask());
        let agent_config = AgentConfig {
            agent_socket: Descriptor::new(theirs),
            window: None,
            has_terminal,
            setting,
            cable: None,
            is_primary: matches!(main, Some(Main::Primary(_))),
            tokens: None,
        };
        let (agent_socket, destinations) =
            (Arc::new(AgentSocket(agent_socket)), Arc::new(Destinations::create(rules)?));
        let guest_tasks = Self {
            workload: Workload::new(agent_socket.clone(), destinations.clone(), purpose, imports),
            agent_socket,
            allows_terminal,
            destinations,
            main,
            saver: None,
            checkpoint: None,
            asker: None,
        };
        Ok((guest_tasks, agent_config))
    }

    /// Returns the other end of the socket through which the machine is saved.
    pub fn add_saver(&mut self) -> Result<Descriptor> {
        let (agent_socket, theirs) = Link::pair()?;
        self.saver = Some(saving::CheckpointSocket(agent_socket));
        Ok(Descriptor::new(theirs))
    }

    /// The stream leads to the process that replaces a dead window's.
    pub fn replace_window(&self, stream: Option<Descriptor>) {
        let _ended = self.agent_socket.ask(&ServiceRequest::ReplaceWindow(stream));
    }

    /// No window will come again. A document's changes go to the terminal, and any other session goes on until
    /// the user ends it. Returns how the session ends, if it does at once.
    pub fn give_up_window(&mut self, cause: &str) -> Option<Result<u8>> {
        self.replace_window(None);
        if self.workload.has_document() && self.allows_terminal && terminal::can_ask() {
            say(&format!(
                "{cause}; no other window opens, so the review of what you have saved in the session follows here"
            ));
            return self.workload.close(true);
        }
        let program =
            if self.workload.has_program() { "Ctrl-C still reaches its program, " } else { "" };
        say(&format!(
            "{cause}; no other window opens, and the session goes on without one: {program}`lacuna shell` reaches its files, and `lacuna stop` ends it and forgets them"
        ));
        None
    }

    /// Its threads inherit the caller's blocked signals.
    pub fn open(&mut self, id: &str) -> Result<()> {
        let (agent_socket, destinations) = (self.agent_socket.clone(), self.destinations.clone());
        let (has_failed, mut children) = (self.workload.has_failed.clone(), None);
        match self.main.take() {
            Some(Main::Primary(arguments)) => {
                children = Some(Children::new(agent_socket.clone(), &arguments, id))
            }
            Some(Main::Checkpoint(file, when)) => {
                self.checkpoint = self
                    .saver
                    .take()
                    .map(|agent_socket| agent_socket.save(file, when))
                    .transpose()?
            }
            _ => {}
        }
        self.asker = Some(thread::spawn(move || {
            attend(&agent_socket, &destinations, &has_failed, children)
        }));
        self.workload.start()
    }

    /// Readable when [`GuestTasks::hear`] has something.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.checkpoint.as_ref().map(|pending| pending.0.as_fd()).or(self.workload.source())
    }

    /// Returns how the session ends, once its workload has, or it is saved.
    pub fn hear(&mut self) -> Option<Result<u8>> {
        match &self.checkpoint {
            Some(checkpoint) => Some(checkpoint.wait().map(|()| 0).map_err(Into::into)),
            None => self.workload.hear(),
        }
    }

    pub fn admission(&self) -> Result<Admission> {
        Ok(Admission {
            agent_socket: Descriptor::copy_of(&self.agent_socket.0)?,
            destinations: self.destinations.share()?,
            allows_terminal: self.allows_terminal,
            saver: self
                .saver
                .as_ref()
                .map(|agent_socket| Descriptor::copy_of(&agent_socket.0))
                .transpose()?,
        })
    }

    pub fn take_dropped(&self, path: &Path) {
        import::take_dropped(path.into(), self.agent_socket.clone(), self.destinations.clone());
    }
}

/// Returns how often the session has used its keys, if it has.
fn attend(
    agent_socket: &AgentSocket,
    destinations: &Arc<Destinations>,
    has_failed: &AtomicBool,
    mut children: Option<Children>,
) -> Option<u64> {
    let mut changes = ChangeList::default();
    while let Ok(Some(news)) = agent_socket.0.receive() {
        match news {
            ToWarden::Notice(text) => say(&text),
            ToWarden::KeysUsed(count) => return Some(count),
            ToWarden::Fork { child, takes_terminal } => {
                children.iter_mut().for_each(|it| it.fork(child, takes_terminal))
            }
            ToWarden::SignalChild { child, signal } => {
                children.iter().for_each(|it| it.signal(child, signal))
            }
            ToWarden::Change(change) => _ = changes.push(change),
            ToWarden::Ask(Question::MayUse(usage)) => question::about_key(agent_socket, &usage),
            ToWarden::Ask(Question::Review(occasion)) => {
                let on_failure = || has_failed.store(true, Ordering::Release);
                question::about_changes(
                    agent_socket,
                    destinations,
                    (changes.take(), occasion),
                    on_failure,
                )
            }
        }
    }
    None
}

impl Drop for GuestTasks {
    fn drop(&mut self) {
        let _ = shutdown(&self.agent_socket.0, Shutdown::Both);
        if let Some(Ok(Some(count))) = self.asker.take().map(JoinHandle::join) {
            crate::session::tokens::tell_count(count);
        }
    }
}
