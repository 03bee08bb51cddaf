//! Takes a session through its steps: the imports, its program or its document, the closing of its windows, a print
//! job, `--save`, and the last review. Every ordinary ending goes through those last two.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use lacuna_files::review::Destinations;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{
    AgentSocket, MemfdPayload, PendingRequest, ServiceReply, ServiceRequest,
};
use lacuna_protocol::guest::{CLOSING_TIME, ChangeFilter, JobSpec};
use nix::sys::signal::Signal;

use super::agent_wait::AgentWait;
use super::descriptors::CarriedDescriptors;
use super::document::{self, Document, ViewerEvent};
use super::import::FileImport;
use super::printing::Printing;
use super::program::{Program, is_ignored};
use super::safe_copy::{self, SafeCopies, SafeCopyPlan};
use crate::host::exec::inherited::Passage;
use crate::ui::job_control::{Reach, note_fatal_signal};
use crate::ui::message::say;
use crate::ui::terminal::nowhere;

/// What a session is for, and ends with.
pub enum WorkloadKind {
    /// It runs until it is powered off or closed.
    System,
    /// With no arguments, the command that the guest's agent has kept for a child.
    Program(Vec<OsString>),
    /// The first so many of the imports.
    Documents(usize),
    /// The plan is taken as the work starts.
    SafeCopies(Option<SafeCopyPlan>),
    /// It renders its import for a safe copy. Nothing else may leave it, so it has no review.
    Renderer,
    /// With further lines for its torrc. It has no review either.
    TorGateway(Vec<String>),
}

enum Running {
    Program(Box<Program>),
    Document(Document),
    SafeCopies(SafeCopies),
    /// The one job of a renderer or of the Tor gateway.
    Helper(PendingRequest),
}

/// The pipe ends when the thread does. That returns each import's name in the guest.
type Importing = (PipeReader, JoinHandle<Result<Vec<OsString>>>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    CloseWindows,
    Save,
    Review,
}

pub struct WorkloadDriver {
    agent_socket: Arc<AgentSocket>,
    destinations: Arc<Destinations>,
    purpose: WorkloadKind,
    /// Kept until [`WorkloadDriver::start`].
    imports: Vec<FileImport>,
    agent_wait: Option<AgentWait>,
    importing: Option<Importing>,
    running: Option<Running>,
    /// A program starts only once this pipe has ended, since it would not wait for its network.
    pub awaited_network: Option<PipeReader>,
    /// The further descriptors of the program.
    pub inherited: Vec<(RawFd, Passage)>,
    /// For `--address`, and then the request that runs the browser.
    pub address: Option<String>,
    browser: Option<PendingRequest>,
    pub may_print: bool,
    pub printing: Option<Printing>,
    /// The ending waits for this pipe, since the user may close a document as soon as they have printed it.
    awaited_print: Option<PipeReader>,
    /// The step of the ending that is under way, and its request.
    step: Option<(Step, PendingRequest)>,
    /// How the program or the document's viewer has ended, once it has.
    outcome: Option<Result<u8>>,
    /// The user will not wait for any more windows.
    is_forced: bool,
    /// An import or a save has failed, and the user has been told. The status must not be 0.
    pub has_failed: Arc<AtomicBool>,
}

/// `None` while the session goes on, and then its exit status.
pub type Ending = Option<Result<u8>>;

impl WorkloadDriver {
    pub fn new(
        agent_socket: Arc<AgentSocket>,
        destinations: Arc<Destinations>,
        purpose: WorkloadKind,
        imports: Vec<FileImport>,
        may_lack_agent: bool,
    ) -> Self {
        Self {
            agent_socket,
            destinations,
            purpose,
            imports,
            agent_wait: AgentWait::during_boot(may_lack_agent),
            importing: None,
            running: None,
            awaited_network: None,
            inherited: Vec::new(),
            address: None,
            browser: None,
            may_print: false,
            printing: None,
            awaited_print: None,
            step: None,
            outcome: None,
            is_forced: false,
            has_failed: Arc::default(),
        }
    }

    /// What the imports take on the guest's disk.
    pub fn import_bytes(&self) -> u64 {
        self.imports.iter().map(|import| import.size).sum()
    }

    pub fn has_program(&self) -> bool {
        matches!(self.purpose, WorkloadKind::Program(_))
    }

    pub fn has_document(&self) -> bool {
        matches!(self.purpose, WorkloadKind::Documents(_) | WorkloadKind::SafeCopies(_))
    }

    pub fn start(&mut self) -> Result<()> {
        self.printing = self.may_print.then(|| Printing::start(self.agent_socket.clone()));
        let network =
            self.awaited_network.take().filter(|_| self.has_program() || self.address.is_some());
        if self.imports.is_empty() && network.is_none() {
            return self.run(Vec::new());
        }
        let agent_socket = self.agent_socket.clone();
        let destinations = self.destinations.clone();
        let imports = std::mem::take(&mut self.imports);
        let wait = self.agent_wait;
        let (done, writer) = io::pipe()?;
        let send_all = move || {
            network.map(|mut it| io::copy(&mut it, &mut io::sink())).transpose()?;
            let _open_until_done = writer;
            imports.into_iter().map(|it| it.send(&agent_socket, &destinations, wait)).collect()
        };
        self.importing = Some((done, thread::spawn(send_all)));
        Ok(())
    }

    fn run(&mut self, imported: Vec<OsString>) -> Result<()> {
        self.running = match &mut self.purpose {
            WorkloadKind::System => {
                self.browser = self
                    .address
                    .take()
                    .map(|it| document::browse(&self.agent_socket, &it))
                    .transpose()?;
                None
            }
            WorkloadKind::SafeCopies(plan) => {
                let start = |plan| SafeCopies::start(plan, &self.destinations);
                plan.take().map(start).transpose()?.map(Running::SafeCopies)
            }
            WorkloadKind::Renderer => {
                let render = |name| safe_copy::render(&self.agent_socket, name);
                imported.first().map(render).transpose()?.map(Running::Helper)
            }
            WorkloadKind::TorGateway(options) => {
                Some(Running::Helper(run_tor(&self.agent_socket, options)?))
            }
            WorkloadKind::Program(arguments) => {
                let inherited = std::mem::take(&mut self.inherited);
                let (descriptors, command) =
                    CarriedDescriptors::start(&self.agent_socket, inherited, arguments.clone())?;
                let mut program = Program::start(&self.agent_socket, command, true)?;
                program.descriptors = descriptors;
                Some(Running::Program(program.into()))
            }
            WorkloadKind::Documents(count) => {
                let names = imported.into_iter().take(*count).collect();
                Some(Running::Document(Document::open(&self.agent_socket, names)?))
            }
        };
        Ok(())
    }

    /// Readable when [`WorkloadDriver::handle_event`] has something.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        let running = self.running.as_ref().and_then(|running| match running {
            Running::Program(program) => Some(program.source()),
            Running::Document(document) => Some(document.source()),
            Running::SafeCopies(copies) => copies.source(),
            Running::Helper(client) => Some(client.0.as_fd()),
        });
        let importing = self.importing.as_ref().map(|(done, _)| done.as_fd());
        let printing = self.awaited_print.as_ref().map(AsFd::as_fd);
        self.step
            .as_ref()
            .map(|(_, client)| client.0.as_fd())
            .or(printing)
            .or(importing)
            .or(running)
    }

    pub fn handle_event(&mut self) -> Ending {
        if let Some((step, client)) = &self.step {
            return match client.next_reply() {
                Ok(ServiceReply::Waiting | ServiceReply::Begun) => None,
                reply => self.follow(*step, reply.map(drop)),
            };
        }
        if self.awaited_print.take().is_some() {
            return self.save();
        }
        if let Some((_, thread)) = self.importing.take() {
            let imported = thread.join().unwrap_or_else(|_| Err(anyhow!("an import has failed")));
            return match (imported, &self.purpose) {
                // The user may already be at work in it.
                (Err(error), WorkloadKind::System) => {
                    self.fail(&format!("{error:#}"));
                    None
                }
                (imported, _) => imported.and_then(|names| self.run(names)).err().map(Err),
            };
        }
        match self.running.as_mut()? {
            Running::Program(program) => match program.handle_event().transpose()? {
                outcome if program.is_abandoned => return Some(outcome),
                outcome => self.outcome = Some(outcome),
            },
            Running::SafeCopies(copies) => {
                let event = copies.handle_event(&self.agent_socket, &self.destinations);
                self.outcome = Some(event.transpose()?);
            }
            // The session that has started this one tells the user of any failure.
            Running::Helper(client) => {
                let goes_on =
                    matches!(client.next_reply(), Ok(ServiceReply::Waiting | ServiceReply::Begun));
                return (!goes_on).then_some(Ok(0));
            }
            Running::Document(document) => match document.handle_event() {
                ViewerEvent::None => return None,
                ViewerEvent::Abandoned => return Some(Ok(0)),
                ViewerEvent::Lost => {
                    self.running = document.reopen(&self.agent_socket).map(Running::Document);
                    return None;
                }
                ViewerEvent::Closed(outcome) => self.outcome = Some(outcome),
            },
        }
        // The user may have opened other programs beside the viewer.
        let has_desktop =
            matches!(self.running.take(), Some(Running::Document(_))) && !self.is_forced;
        if has_desktop { self.close_windows(None) } else { self.save() }
    }

    /// The user has closed the window.
    pub fn close(&mut self, by_force: bool) -> Ending {
        self.is_forced |= by_force;
        match &self.step {
            Some((Step::Save | Step::Review, _)) => None,
            _ if self.awaited_print.is_some() && !by_force => None,
            _ if self.importing.is_some() && !matches!(self.purpose, WorkloadKind::System) => {
                Some(Ok(0))
            }
            // The copies that are finished can still be saved.
            _ if matches!(self.running, Some(Running::SafeCopies(_))) => {
                (self.running, self.outcome) = (None, Some(Ok(1)));
                self.save()
            }
            _ if by_force => self.follow(Step::CloseWindows, Ok(())),
            _ => self.close_windows(self.outcome.is_none().then_some(CLOSING_TIME)),
        }
    }

    /// Returns a status if the signal ends the session.
    pub fn signal(&mut self, number: u8) -> Option<u8> {
        let is = |signal: Signal| i32::from(number) == signal as i32;
        let has_program = self.has_program();
        match &mut self.running {
            Some(Running::Program(program)) => program.signal(number),
            _ if is(Signal::SIGWINCH)
                || is(Signal::SIGTSTP)
                || has_program && is_ignored(number) =>
            {
                None
            }
            // One Ctrl-C too many must not cost the changes that are about to be reviewed.
            _ if is(Signal::SIGINT) && has_program && self.outcome.is_some() => None,
            _ => {
                has_program.then(|| note_fatal_signal(Reach::Process));
                Some(128 + number)
            }
        }
    }

    /// The status for a session that would otherwise end with this one.
    pub fn conclude(&self, status: u8) -> u8 {
        status.max(self.has_failed.load(Ordering::Acquire).into())
    }

    fn fail(&self, message: &str) {
        say(message);
        self.has_failed.store(true, Ordering::Release);
    }

    fn begin(&mut self, step: Step, request: io::Result<ServiceRequest>) -> Ending {
        match request.and_then(|it| self.agent_socket.ask(&it)) {
            Ok(client) => self.step = Some((step, client)),
            Err(error) => return self.follow(step, Err(error)),
        }
        None
    }

    fn close_windows(&mut self, patience: Option<Duration>) -> Ending {
        self.begin(Step::CloseWindows, Ok(ServiceRequest::CloseWindows { patience }))
    }

    fn search(&self, only: Option<Vec<OsString>>) -> io::Result<ServiceRequest> {
        let (rules, _) = self.destinations.read()?;
        let lists_traces = rules.lists_traces && only.is_none();
        let scope = rules.scope.map(|it| if lists_traces { it.with_traces() } else { it });
        MemfdPayload::pack(&ChangeFilter { scope, only }).map(ServiceRequest::Review)
    }

    fn save(&mut self) -> Ending {
        let printing = self.printing.as_ref().filter(|_| !self.is_forced);
        self.awaited_print = printing.and_then(Printing::take_last_job);
        if self.awaited_print.is_some() {
            return None;
        }
        match self.destinations.saved_unasked_in_guest() {
            Ok(paths) if paths.is_empty() => self.follow(Step::Save, Ok(())),
            paths => self.begin(Step::Save, paths.and_then(|it| self.search(Some(it)))),
        }
    }

    fn follow(&mut self, step: Step, result: io::Result<()>) -> Ending {
        self.step = None;
        match (step, result, &self.running) {
            // The user has chosen to keep a window, and so the session.
            (Step::CloseWindows, Err(_), _) if self.outcome.is_none() => None,
            (Step::CloseWindows, _, Some(Running::Program(program))) => {
                program.quit();
                None
            }
            (Step::CloseWindows, _, Some(Running::Document(document))) => {
                document.quit();
                None
            }
            (Step::CloseWindows, _, _) => self.save(),
            (Step::Save, result, _) => {
                if let Err(error) = result {
                    self.fail(&format!("--save has failed: {error}"));
                }
                self.begin(Step::Review, self.search(None))
            }
            (Step::Review, result, _) => {
                if let Err(error) = result {
                    self.fail(&format!("any changes that were not saved are lost: {error}"));
                }
                Some(self.outcome.take().unwrap_or(Ok(0)).map(|status| self.conclude(status)))
            }
        }
    }
}

/// Runs guest-image/tor/start-tor.sh, whose progress goes to this process's standard output.
fn run_tor(agent_socket: &AgentSocket, options: &[String]) -> io::Result<PendingRequest> {
    let arguments =
        std::iter::once("lacuna-tor".into()).chain(options.iter().map(Into::into)).collect();
    let task = MemfdPayload::pack(&JobSpec { arguments, ..JobSpec::default() })?;
    let streams = [
        Descriptor::new(nowhere()?),
        Descriptor::copy_of(io::stdout())?,
        Descriptor::new(nowhere()?),
    ];
    agent_socket.ask(&ServiceRequest::Run { task, streams })
}
