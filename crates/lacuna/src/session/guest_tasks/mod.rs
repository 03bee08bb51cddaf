//! The warden's side of the agent service's socket: programs, imports, and questions on the terminal.

mod agent_wait;
mod bar_requests;
mod children;
mod descriptors;
mod document;
mod dropped;
mod folder;
mod import;
mod printing;
mod program;
mod question;
mod review;
mod safe_copy;
mod workload;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::Result;
use lacuna_files::review::{Destinations, SaveRules};
use lacuna_protocol::agent_service::{
    AgentConfig, AgentSocket, MemfdPayload, Question, ServiceRequest, ToWarden,
};
use lacuna_protocol::guest::ChangeList;
use lacuna_protocol::saving::{self, PendingAnswer, SaveMoment};
use lacuna_protocol::{Descriptor, Link};
use rustix::net::{Shutdown, shutdown};

pub use self::agent_wait::AgentWait;
use self::bar_requests::BarRequest;
use self::children::ChildSessions;
use self::dropped::DroppedFiles;
pub use self::import::FileImport;
pub use self::program::Program;
pub use self::safe_copy::SafeCopyPlan;
use self::workload::WorkloadDriver;
pub use self::workload::WorkloadKind;
use super::registry::{Admission, GuestAccess};
use crate::config::{Role, SessionConfig};
use crate::ui::message::say;
use crate::ui::{queue, terminal};

/// Dropping it ends an open question and the children, waits for a file that is being saved, and tells
/// how often keys were used.
pub struct GuestTasks {
    agent_socket: Arc<AgentSocket>,
    access: GuestAccess,
    /// A primary's, for its children.
    config: Option<SessionConfig>,
    pub destinations: Arc<Destinations>,
    pub workload: WorkloadDriver,
    /// Only a public machine has one.
    saver: Option<saving::CheckpointSocket>,
    checkpoint: Option<PendingAnswer<()>>,
    /// It starts at the first drop.
    dropped: Option<DroppedFiles>,
    chooser: BarRequest,
    early_review: BarRequest,
    asker: Option<JoinHandle<Option<u64>>>,
}

impl GuestTasks {
    /// Also returns the agent service's configuration.
    pub fn new(
        config: &SessionConfig,
        kind: WorkloadKind,
        imports: Vec<FileImport>,
        rules: &SaveRules,
    ) -> Result<(Self, AgentConfig)> {
        let access = GuestAccess::of(config);
        let is_primary = matches!(config.role, Role::Primary { .. });
        // The answers on a terminal that a child has not taken would go to its primary.
        let has_terminal = access.allows_terminal
            && !matches!(config.role, Role::Child { takes_terminal: false })
            && !config.is_helper()
            && terminal::can_ask();
        let (agent_socket, theirs) = Link::pair()?;
        let agent_config = AgentConfig {
            agent_socket: Descriptor::new(theirs),
            window: None,
            has_terminal,
            environment: None,
            network_change: None,
            is_primary,
            tokens: None,
        };
        let agent_socket = Arc::new(AgentSocket(agent_socket));
        let destinations = Arc::new(Destinations::create(rules)?);
        let workload = WorkloadDriver::new(
            agent_socket.clone(),
            destinations.clone(),
            kind,
            imports,
            access.may_lack_agent,
        );
        let guest_tasks = Self {
            workload,
            agent_socket,
            access,
            config: is_primary.then(|| config.clone()),
            destinations,
            saver: None,
            checkpoint: None,
            dropped: None,
            chooser: BarRequest::default(),
            early_review: BarRequest::default(),
            asker: None,
        };
        Ok((guest_tasks, agent_config))
    }

    /// Returns the other end of the socket through which the machine is saved. A template's request waits there.
    pub fn add_saver(&mut self, request: Option<(Descriptor, SaveMoment)>) -> Result<Descriptor> {
        let (ours, theirs) = Link::pair()?;
        let saver = saving::CheckpointSocket(ours);
        match request {
            Some((file, when)) => self.checkpoint = Some(saver.save(file, when)?),
            None => self.saver = Some(saver),
        }
        Ok(Descriptor::new(theirs))
    }

    /// The stream leads to the process that replaces a dead window's.
    pub fn replace_window(&self, stream: Option<Descriptor>) {
        self.workload.printing.iter().for_each(|it| it.cancel_question());
        let _ended = self.agent_socket.ask(&ServiceRequest::ReplaceWindow(stream));
    }

    /// No window will come again. A document's changes go to the terminal, and any other session goes on until
    /// the user ends it. Returns how the session ends, if it does at once.
    pub fn give_up_window(&mut self, cause: &str) -> Option<Result<u8>> {
        self.replace_window(None);
        if self.workload.has_document() && self.access.allows_terminal && terminal::can_ask() {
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
        let has_failed = self.workload.has_failed.clone();
        let children = self.config.is_some().then(|| ChildSessions::new(agent_socket.clone(), id));
        self.asker = Some(thread::spawn(move || {
            serve_agent_service(&agent_socket, &destinations, &has_failed, children)
        }));
        self.workload.start()
    }

    /// Readable when [`GuestTasks::handle_event`] has something.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.checkpoint.as_ref().map(|pending| pending.0.as_fd()).or(self.workload.source())
    }

    /// Returns how the session ends, once its workload has, or it is saved.
    pub fn handle_event(&mut self) -> Option<Result<u8>> {
        match self.checkpoint.take().map(|checkpoint| checkpoint.wait()) {
            // A monitor that fails closes this link before it says why.
            Some(Err(error)) if saving::is_unanswered(&error) => None,
            Some(outcome) => Some(outcome.map(|()| 0).map_err(Into::into)),
            None => self.workload.handle_event(),
        }
    }

    pub fn admission(&self) -> Result<Admission> {
        Ok(Admission {
            agent_socket: Descriptor::copy_of(&self.agent_socket.0)?,
            destinations: self.destinations.share()?,
            access: self.access,
            config: self.config.as_ref().map(MemfdPayload::pack).transpose()?,
            saver: self.saver.as_ref().map(|saver| Descriptor::copy_of(&saver.0)).transpose()?,
        })
    }

    /// Sends a file that the user has dropped or chosen, and confirms that in the bar.
    fn importer(&self) -> impl Fn(&Path) -> Result<()> + Send + use<> {
        let (agent_socket, destinations) = (self.agent_socket.clone(), self.destinations.clone());
        let wait = AgentWait::brief(self.access.may_lack_agent);
        move |path| {
            let import = FileImport::open(path, &destinations.read()?.0.hidden)?;
            import.send(&agent_socket, &destinations, Some(wait))?;
            queue::confirm("Sent. It is in the session's folder ~/Imported");
            Ok(())
        }
    }

    pub fn take_dropped(&mut self, path: &Path) {
        let import = self.importer();
        self.dropped.get_or_insert_with(|| DroppedFiles::start(import)).take(path.into());
    }

    pub fn send_chosen_file(&mut self) {
        let import = self.importer();
        let busy = "A file is already being chosen or sent";
        self.chooser.start(busy, || bar_requests::send_chosen_file(import));
    }

    pub fn offer_changes(&mut self) {
        let (agent_socket, destinations) = (self.agent_socket.clone(), self.destinations.clone());
        let offer = move || bar_requests::offer_changes(&agent_socket, &destinations);
        self.early_review.start("The guest is still looking for changes", offer);
    }
}

/// Acts on what the agent service sends, until it ends. Returns how often the session has used its keys, if it has.
fn serve_agent_service(
    agent_socket: &AgentSocket,
    destinations: &Arc<Destinations>,
    has_failed: &AtomicBool,
    mut children: Option<ChildSessions>,
) -> Option<u64> {
    let mut changes = ChangeList::default();
    while let Ok(Some(message)) = agent_socket.0.receive() {
        match message {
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
            ToWarden::Ask(Question::Review(reason)) => {
                let on_failure = || has_failed.store(true, Ordering::Release);
                question::about_changes(
                    agent_socket,
                    destinations,
                    (changes.take(), reason),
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
