//! One client's request, from its arrival to its reply.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lacuna_base::frame;
use lacuna_base::wait::PollFlags;
use lacuna_channel::MonitorKeys;
use lacuna_protocol::agent_service::{KILLED, ServiceReply, ServiceRequest};
use lacuna_protocol::guest::{AgentCommand, JobControl, MAX_CLIPBOARD, StreamRequest};
use lacuna_protocol::{Descriptor, Link};

use super::agent::Agent;
use super::job::Job;
use super::peer;
use super::transfer::{Download, Upload};
use crate::stream::CancellableStream;

/// The most terminals and imports that a session serves at once.
const MAX_CLIENTS: usize = 256;
const INTERRUPT: JobControl = JobControl::Signal(2);
const HANG_UP: JobControl = JobControl::Signal(1);
const PATIENCE: Duration = Duration::from_mins(1);
const NO_TOOL: &str =
    "the guest needs xclip under X11, or wl-clipboard under Wayland and for `lacuna exec`";
const NO_PICTURES: &str = "the guest lacks xclip or wl-clipboard, or its agent is too old for pictures, as in an old checkpoint";
const NO_TEXT: &str = "the guest has no selected or copied text, or more than 1 MiB, or it lacks xclip or wl-clipboard";
const OLD_AGENT: &str = "the agent in this checkpoint is too old for that; make the checkpoint again, or use --no-checkpoint";
const NOT_LISTED: &str = "the guest's agent did not list the changes; it may be too old for that, as in an old checkpoint";
const TOO_MUCH: &str = "the session sent more than it listed";
const NOT_STORED: &str = "the guest did not store it; its disk or its memory may be full";

enum Work {
    Job(Box<Job>),
    Upload(Upload),
    Download(Download),
}

pub struct Client {
    link: Link<ServiceReply, ServiceRequest>,
    work: Option<Work>,
    /// What is to be asked of the agent, until the agent is there.
    request: Option<StreamRequest>,
    port: Option<u32>,
    is_folder: bool,
    /// It imports an executable file.
    is_program: bool,
    /// A request that a user waits for at a dialog fails if nothing has come from the guest by this time.
    pub deadline: Option<Instant>,
}

/// Returns what to ask of the agent, and the work that goes with it, unless the request is done here and now.
fn prepare(
    request: ServiceRequest,
    agent: &mut Agent,
) -> io::Result<Option<(Work, StreamRequest)>> {
    let imported = Upload::new(ServiceReply::Imported, NOT_STORED);
    let confirmed = |refusal| Upload::new(|_| ServiceReply::Done, refusal);
    let download = |file: Descriptor, sizes, may_be_long, refusal| {
        let file = file.into_file()?;
        io::Result::Ok(Download { file, sealer: None, sizes, done: 0, may_be_long, refusal })
    };
    Ok(Some(match request {
        ServiceRequest::Run { task, streams: [input, output, errors] } => {
            let task = task.unpack()?;
            let streams = [input.into_file()?, output.into_file()?, errors.into_file()?];
            let job = Job::new(&task, streams.map(Arc::new));
            (Work::Job(job.into()), StreamRequest::Run { job: 0, task })
        }
        ServiceRequest::RunLinked { task, peer, speaks_first, errors } => {
            let (task, peer) = (task.unpack()?, Arc::new(peer.into_file()?));
            let keys = peer::agree(&peer, speaks_first, agent.user.stop.as_fd())?;
            let job = Job::new(&task, [peer.clone(), peer, errors.into_file()?.into()]);
            (Work::Job(job.linked(keys).into()), StreamRequest::Run { job: 0, task })
        }
        ServiceRequest::Import { name, file, .. } => {
            let (upload, size) = imported.with_file(file)?;
            (Work::Upload(upload), StreamRequest::Import { name, size })
        }
        ServiceRequest::ImportFolder { name } => {
            (Work::Upload(imported), StreamRequest::ImportFolder { name })
        }
        ServiceRequest::Paste(file) => {
            let (upload, size) = confirmed(NO_TOOL).with_file(file)?;
            (Work::Upload(upload), StreamRequest::Paste { size })
        }
        ServiceRequest::PastePicture(file) => {
            let (upload, size) = confirmed(NO_PICTURES).with_file(file)?;
            (Work::Upload(upload), StreamRequest::PastePicture { size })
        }
        ServiceRequest::Copy(file) => (
            Work::Download(download(file, 1..=MAX_CLIPBOARD, false, NO_TEXT)?),
            StreamRequest::Copy,
        ),
        ServiceRequest::Review(filter) => {
            let filter = filter.unpack()?;
            agent.expects_save = filter.only.is_some();
            agent.review_queue.end_refusal();
            if agent.is_there() && !agent.can_review {
                // Such an old agent has made its offers as its program ended.
                return if agent.expects_save {
                    Err(io::Error::other(OLD_AGENT))
                } else {
                    Ok(None)
                };
            }
            let refusal = "the guest's agent has ended before its changes were dealt with";
            (Work::Upload(confirmed(refusal)), StreamRequest::Review(filter))
        }
        ServiceRequest::OfferChanges(filter) => {
            agent.is_offer_requested = agent.is_there();
            agent.review_queue.end_refusal();
            let answer = |has_any| match has_any {
                0 => ServiceReply::Unchanged,
                _ => ServiceReply::Done,
            };
            let upload = Upload::new(answer, NOT_LISTED);
            (Work::Upload(upload), StreamRequest::OfferChanges(filter.unpack()?))
        }
        ServiceRequest::Fetch { indices, pipe } => {
            let (request, size) = agent.fetch(indices)?;
            (Work::Download(download(pipe, 0..=size, true, TOO_MUCH)?), request)
        }
        ServiceRequest::Preview { index, stream } => {
            let (request, size) = agent.fetch(vec![index])?;
            let download = download(stream, 0..=size, true, TOO_MUCH)?;
            let mut stream =
                CancellableStream { file: &download.file, cancel: agent.user.stop.as_fd() };
            let MonitorKeys::<_, ()> { sealer, .. } = MonitorKeys::agree(&mut stream)?;
            (Work::Download(Download { sealer: Some(sealer), ..download }), request)
        }
        ServiceRequest::CloseWindows { patience } if agent.is_there() && agent.can_review => {
            let upload = confirmed("a window is still open");
            (Work::Upload(upload), StreamRequest::CloseWindows { patience })
        }
        request => return carry_out_here(request, agent).map(|()| None),
    }))
}

fn carry_out_here(request: ServiceRequest, agent: &mut Agent) -> io::Result<()> {
    match request {
        ServiceRequest::Answer { verdict, undecided } => agent.answer(verdict, undecided.unpack()?),
        ServiceRequest::Unsaved(count) => agent.review_queue.note_unsaved(count),
        // There is no agent that could close any.
        ServiceRequest::CloseWindows { .. } => {}
        ServiceRequest::Consent(it) => agent.tokens.answer(it, &mut agent.sockets, &mut agent.user),
        ServiceRequest::ReadLog(file) => agent.tokens.write_log(file.into_file()?)?,
        ServiceRequest::ReplaceWindow(stream) => {
            agent.replace_window(stream.map(Descriptor::into_file).transpose()?)?
        }
        ServiceRequest::WindowIsOpen => agent.command(&AgentCommand::WindowIsOpen),
        ServiceRequest::Forked => agent.note_started(),
        ServiceRequest::ChildEnded { child, status } => agent.note_end(child, status),
        _ => return Err(io::Error::other("the request came out of turn")),
    }
    Ok(())
}

impl Client {
    pub fn new(socket: Descriptor) -> io::Result<Self> {
        let link = Link::new(socket.into_file()?.into());
        Ok(Self {
            link,
            work: None,
            request: None,
            port: None,
            is_folder: false,
            is_program: false,
            deadline: None,
        })
    }

    /// A folder's next entry waits on the link until the last one is sent. A hang-up is always heard.
    pub fn source(&self) -> (BorrowedFd<'_>, PollFlags) {
        let is_busy = matches!(&self.work, Some(Work::Upload(upload)) if !upload.is_idle());
        (self.link.as_fd(), if is_busy { PollFlags::empty() } else { PollFlags::IN })
    }

    fn job(&self) -> Option<&Job> {
        if let Some(Work::Job(job)) = &self.work { Some(job) } else { None }
    }

    /// Whether the job's streams must rest, because the warden may have a question on the same terminal.
    fn is_held(&self, agent: &Agent) -> bool {
        self.job().is_some_and(|job| job.is_main || job.has_terminal) && agent.user.hold.is_set()
    }

    pub fn awaited(&self, agent: &mut Agent) -> Vec<(BorrowedFd<'_>, PollFlags)> {
        let socket =
            self.port.filter(|_| !self.is_held(agent)).and_then(|it| agent.sockets.get(it));
        self.job().zip(socket).map(|(job, socket)| job.awaited(socket)).unwrap_or_default()
    }

    /// Takes the next message off its link, which is readable. Returns whether the client is done with.
    pub fn handle(&mut self, agent: &mut Agent, clients: usize) -> bool {
        use ServiceRequest::{
            ControlJob, FolderEnds, FolderEntry, FollowSignals, Import, ImportFolder, Resume, Run,
            Suspend,
        };
        let outcome = match (self.link.receive().ok().flatten(), &mut self.work) {
            (Some(Run { .. } | Import { .. } | ImportFolder { .. }), None)
                if clients > MAX_CLIENTS =>
            {
                let cause =
                    format!("the session already has {MAX_CLIENTS} terminals and transfers");
                Err(io::Error::other(cause))
            }
            (Some(ControlJob(control)), Some(_)) => Ok(self.control_job(control, agent)),
            (Some(FollowSignals), Some(Work::Job(job))) => {
                job.notices = Some(Vec::new());
                Ok(None)
            }
            (Some(Suspend), Some(Work::Job(job))) => {
                job.suspend();
                Ok(None)
            }
            (Some(Resume { has_input }), Some(Work::Job(job))) => {
                job.resume(has_input);
                Ok(None)
            }
            (Some(FolderEntry(change, file)), Some(Work::Upload(upload))) if upload.is_idle() => {
                upload.send_entry(Some(change), file).map(|()| None)
            }
            (Some(FolderEnds), Some(Work::Upload(upload))) if upload.is_idle() => {
                upload.send_entry(None, None).map(|()| None)
            }
            (Some(request), None) => self.begin(request, agent),
            _ => {
                self.control_job(HANG_UP, agent);
                Ok(Some(ServiceReply::Done))
            }
        };
        let reply = outcome.unwrap_or_else(|error| Some(ServiceReply::Failed(error.to_string())));
        reply.is_some_and(|reply| self.end(&reply, agent))
    }

    /// A program that is not running cannot take a signal, which then ends the request.
    fn control_job(&self, control: JobControl, agent: &mut Agent) -> Option<ServiceReply> {
        let job = self.job()?;
        match (self.port.filter(|_| job.has_started && job.status.is_none()), control) {
            // One Ctrl-C too many must not cost the documents that are about to be offered.
            (None, INTERRUPT) if job.is_main && job.status.is_some() => {}
            (None, JobControl::Signal(number)) => {
                return Some(ServiceReply::Abandoned(
                    job.status.unwrap_or(number.saturating_add(128)),
                ));
            }
            (None, JobControl::Quit) if job.status.is_none() => {
                return Some(ServiceReply::Abandoned(KILLED));
            }
            (Some(job), _) => agent.command(&AgentCommand::ControlJob { job, control }),
            (None, _) => {}
        }
        None
    }

    /// Returns the reply to a request that needs no stream to the agent.
    fn begin(
        &mut self,
        request: ServiceRequest,
        agent: &mut Agent,
    ) -> io::Result<Option<ServiceReply>> {
        use StreamRequest::{Copy, Export, Fetch, Import, ImportFolder, Paste, PastePicture, Run};
        self.is_program = matches!(request, ServiceRequest::Import { is_program: true, .. });
        let Some((work, request)) = prepare(request, agent)? else {
            return Ok(Some(ServiceReply::Done));
        };
        let can_wait = matches!(request, Run { .. } | Import { .. } | ImportFolder { .. });
        let has_deadline =
            matches!(request, Paste { .. } | PastePicture { .. } | Copy | Fetch(_) | Export);
        self.deadline = has_deadline.then(|| Instant::now() + PATIENCE);
        self.is_folder = matches!(request, ImportFolder { .. });
        if !agent.is_there() {
            if !can_wait {
                return Err(io::Error::other("the guest's lacuna-agent is not running"));
            }
            self.link.send(&ServiceReply::Waiting)?;
        }
        self.work = Some(work);
        self.request = Some(request);
        Ok(None)
    }

    /// Moves its data as far as that goes without waiting. Returns whether the client is done with.
    pub fn advance(&mut self, agent: &mut Agent) -> bool {
        if let Some(mut request) = self.request.take_if(|_| agent.is_there()) {
            let _gone = self.link.send(&ServiceReply::Begun);
            self.port = Some(agent.sockets.connect(|port| {
                if let StreamRequest::Run { job, .. } = &mut request {
                    *job = port;
                }
                match self.is_program {
                    true => frame::encode(&(&request, true)),
                    false => frame::encode(&request),
                }
                .unwrap_or_default()
            }));
        }
        let port = self.port.filter(|_| !self.is_held(agent));
        let reply = port.and_then(|port| self.advance_work(port, agent));
        if let Some(Work::Job(job)) = &mut self.work {
            for notice in job.notices.iter_mut().flat_map(std::mem::take) {
                let _gone = self.link.send(&notice);
            }
        }
        let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        let reply =
            reply.or(is_late.then(|| ServiceReply::Failed("the guest does not answer".into())));
        reply.is_some_and(|reply| self.end(&reply, agent))
    }

    fn advance_work(&mut self, port: u32, agent: &mut Agent) -> Option<ServiceReply> {
        let socket = agent.sockets.get(port)?;
        match self.work.as_mut()? {
            Work::Upload(_) if self.is_folder && socket.has_ended() && !agent.can_review => {
                Some(ServiceReply::Failed(OLD_AGENT.into()))
            }
            Work::Upload(upload) => upload.advance(socket),
            Work::Download(download) => {
                if download.may_be_long && !socket.incoming.is_empty() {
                    self.deadline = Some(Instant::now() + PATIENCE);
                }
                download.advance(socket, agent.user.stop.as_fd())
            }
            Work::Job(job) => {
                let was_running = job.status.is_none();
                let reply = job.advance(socket);
                if job.is_main && was_running && job.status.is_some() {
                    agent.has_main_ended = true;
                    agent.review_queue.end_refusal();
                }
                for control in job.controls.drain(..) {
                    agent.command(&AgentCommand::ControlJob { job: port, control });
                }
                match reply? {
                    // The user has typed the escape.
                    ServiceReply::Exited(status) if job.status.is_none() => {
                        Some(ServiceReply::Abandoned(status))
                    }
                    reply => Some(reply),
                }
            }
        }
    }

    /// Drops the work, which gives the terminal back, and only then replies. Returns true, for the caller to pass on.
    fn end(&mut self, reply: &ServiceReply, agent: &mut Agent) -> bool {
        self.work = None;
        self.port.take().into_iter().for_each(|port| agent.sockets.close(port));
        let _gone = self.link.send(reply);
        true
    }
}
