//! One client's request, from its arrival to its reply.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use lacuna_base::frame;
use lacuna_base::wait::PollFlags;
use lacuna_protocol::agent_service::{KILLED, ServiceReply, ServiceRequest};
use lacuna_protocol::guest::{
    self, AgentCommand, Change, ChangeFilter, JobControl, JobSpec, MAX_CLIPBOARD,
};
use lacuna_protocol::{Descriptor, Link};

use super::agent::Agent;
use super::job::Job;
use super::transfer::{Download, Upload};

/// Terminals, and files on their way in.
const MAX_CLIENTS: usize = 256;
const INTERRUPT: JobControl = JobControl::Signal(2);
const PATIENCE: Duration = Duration::from_mins(1);
const NO_TOOL: &str =
    "the guest needs xclip under X11, or wl-clipboard under Wayland and for `lacuna exec`";
const OLD_AGENT: &str = "the agent in this checkpoint is too old for that; make the checkpoint again, or use --no-checkpoint";
const NOT_STORED: &str = "the guest did not store it; its disk or its memory may be full";

enum Work {
    Job(Box<Job>),
    Upload(Upload),
    Download(Download),
}

pub struct Client {
    link: Link<ServiceReply, ServiceRequest>,
    work: Option<Work>,
    /// Until the agent has it.
    request: Option<guest::StreamRequest>,
    port: Option<u32>,
    is_folder: bool,
    /// A user waits at a dialog for some requests, which fail if nothing comes from the guest until then.
    pub deadline: Option<Instant>,
}

fn send_entry(
    upload: &mut Upload,
    change: Option<Change>,
    file: Option<Descriptor>,
) -> io::Result<Option<ServiceReply>> {
    let size = change.as_ref().and_then(Change::size).unwrap_or(0);
    upload.send(frame::encode(&change)?, file.map(Descriptor::into_file).transpose()?, size);
    Ok(None)
}

impl Client {
    pub fn new(socket: Descriptor) -> io::Result<Self> {
        Ok(Self {
            link: Link::new(socket.into_file()?.into()),
            work: None,
            request: None,
            port: None,
            is_folder: false,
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

    /// A shell may be on the terminal that has the question.
    fn is_held(&self, agent: &Agent) -> bool {
        self.job().is_some_and(|job| job.is_main || job.has_terminal) && agent.user.hold.is_set()
    }

    pub fn awaited(&self, agent: &mut Agent) -> Vec<(BorrowedFd<'_>, PollFlags)> {
        let job = self
            .job()
            .filter(|_| !self.is_held(agent))
            .zip(self.port.and_then(|port| agent.sockets.get(port)));
        job.map(|(job, socket)| job.awaited(socket)).unwrap_or_default()
    }

    /// Its link is readable. Returns whether it is over.
    pub fn handle(&mut self, agent: &mut Agent, clients: usize) -> bool {
        let outcome = match (self.link.receive(), &mut self.work) {
            (
                Ok(Some(
                    ServiceRequest::Run { .. }
                    | ServiceRequest::Import { .. }
                    | ServiceRequest::ImportFolder { .. },
                )),
                None,
            ) if clients > MAX_CLIENTS => Err(io::Error::other(format!(
                "the session already has {MAX_CLIENTS} terminals and transfers"
            ))),
            (Ok(Some(ServiceRequest::Steer(control))), Some(_)) => Ok(self.steer(control, agent)),
            (Ok(Some(ServiceRequest::FolderEntry(change, file))), Some(Work::Upload(upload)))
                if upload.is_idle() =>
            {
                send_entry(upload, Some(change), file)
            }
            (Ok(Some(ServiceRequest::FolderEnds)), Some(Work::Upload(upload)))
                if upload.is_idle() =>
            {
                send_entry(upload, None, None)
            }
            (Ok(Some(request)), None) => self.begin(request, agent),
            _ => {
                self.steer(JobControl::Signal(1), agent);
                Ok(Some(ServiceReply::Done))
            }
        };
        let reply = outcome.unwrap_or_else(|error| Some(ServiceReply::Failed(error.to_string())));
        reply.is_some_and(|reply| self.end(&reply, agent))
    }

    /// A program that is not running cannot take a signal, which then ends the request.
    fn steer(&self, control: JobControl, agent: &mut Agent) -> Option<ServiceReply> {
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
            (Some(job), _) => agent.command(&AgentCommand::Steer { job, control }),
            (None, _) => {}
        }
        None
    }

    fn begin(
        &mut self,
        request: ServiceRequest,
        agent: &mut Agent,
    ) -> io::Result<Option<ServiceReply>> {
        let done = |_| ServiceReply::Done;
        let upload = |file: Descriptor, mut upload: Upload| {
            let file = file.into_file()?;
            let size = u64::try_from(rustix::fs::fstat(&file)?.st_size).unwrap_or_default();
            upload.send(Vec::new(), Some(file), size);
            io::Result::Ok((Work::Upload(upload), size))
        };
        let download = |file: Descriptor, sizes, may_be_long, refusal| {
            let file = file.into_file()?;
            io::Result::Ok(Work::Download(Download { file, sizes, done: 0, may_be_long, refusal }))
        };
        let (work, request) = match request {
            ServiceRequest::Run { task, streams: [input, output, errors] } => {
                let task: JobSpec = task.unpack()?;
                let job =
                    Job::new(&task, [input.into_file()?, output.into_file()?, errors.into_file()?]);
                (Work::Job(job.into()), guest::StreamRequest::Run { job: 0, task })
            }
            ServiceRequest::Import { name, file } => {
                let (work, size) = upload(file, Upload::new(ServiceReply::Imported, NOT_STORED))?;
                (work, guest::StreamRequest::Import { name, size })
            }
            ServiceRequest::ImportFolder { name } => (
                Work::Upload(Upload::new(ServiceReply::Imported, NOT_STORED)),
                guest::StreamRequest::ImportFolder { name },
            ),
            ServiceRequest::Paste(file) => {
                let (work, size) = upload(file, Upload::new(done, NO_TOOL))?;
                (work, guest::StreamRequest::Paste { size })
            }
            ServiceRequest::Copy(file) => {
                let refusal = "the guest's clipboard has no text or more than 1 MiB, or the guest lacks xclip or wl-clipboard";
                (download(file, 1..=MAX_CLIPBOARD, false, refusal)?, guest::StreamRequest::Copy)
            }
            ServiceRequest::Review(search) => {
                let search: ChangeFilter = search.unpack()?;
                agent.expects_save = search.only.is_some();
                agent.review_queue.end_refusal();
                match (agent.is_there() && !agent.can_review, agent.expects_save) {
                    (true, true) => return Err(io::Error::other(OLD_AGENT)),
                    // It has made its offers as its program ended.
                    (true, false) => return Ok(Some(ServiceReply::Done)),
                    (false, _) => {}
                }
                let refusal = "the guest's agent has ended before its changes were dealt with";
                (Work::Upload(Upload::new(done, refusal)), guest::StreamRequest::Review(search))
            }
            ServiceRequest::Fetch { indices, pipe } => {
                let (request, size) = agent.fetch(indices)?;
                (download(pipe, 0..=size, true, "the session sent more than it listed")?, request)
            }
            ServiceRequest::Answer { verdict, undecided } => {
                agent.answer(verdict, undecided.unpack()?);
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::Unsaved(count) => {
                agent.review_queue.note_unsaved(count);
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::CloseWindows { .. } if !(agent.is_there() && agent.can_review) => {
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::CloseWindows { patience } => {
                let upload = Upload::new(done, "a window is still open");
                (Work::Upload(upload), guest::StreamRequest::CloseWindows { patience })
            }
            ServiceRequest::Consent(consent) => {
                agent.tokens.answer(consent, &mut agent.sockets, &mut agent.user);
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::ReadLog(file) => {
                agent.tokens.write_log(file.into_file()?)?;
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::ReplaceWindow(stream) => {
                agent.replace_window(stream.map(Descriptor::into_file).transpose()?)?;
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::WindowIsOpen => {
                agent.command(&AgentCommand::WindowIsOpen);
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::Forked => {
                agent.note_started();
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::ChildEnded { child, status } => {
                agent.note_end(child, status);
                return Ok(Some(ServiceReply::Done));
            }
            ServiceRequest::Steer(_)
            | ServiceRequest::FolderEntry(..)
            | ServiceRequest::FolderEnds => {
                return Err(io::Error::other("the request came out of turn"));
            }
        };
        use guest::StreamRequest::{Copy, Export, Fetch, Import, ImportFolder, Paste, Run};
        let can_wait = matches!(request, Run { .. } | Import { .. } | ImportFolder { .. });
        let is_brief = matches!(request, Paste { .. } | Copy | Fetch(_) | Export);
        self.deadline = is_brief.then(|| Instant::now() + PATIENCE);
        self.is_folder = matches!(request, ImportFolder { .. });
        if !agent.is_there() {
            if !can_wait {
                return Err(io::Error::other("the guest's lacuna-agent is not running"));
            }
            self.link.send(&ServiceReply::Waiting)?;
        }
        (self.work, self.request) = (Some(work), Some(request));
        Ok(None)
    }

    /// Returns whether it is over.
    pub fn advance(&mut self, agent: &mut Agent) -> bool {
        if let Some(mut request) = self.request.take_if(|_| agent.is_there()) {
            let _gone = self.link.send(&ServiceReply::Begun);
            self.port = Some(agent.sockets.connect(|port| {
                if let guest::StreamRequest::Run { job, .. } = &mut request {
                    *job = port;
                }
                frame::encode(&request).unwrap_or_default()
            }));
        }
        let port = self.port.filter(|_| !self.is_held(agent));
        let reply = port.and_then(|port| agent.sockets.get(port)).zip(self.work.as_mut()).and_then(
            |(socket, work)| match work {
                Work::Upload(_) if self.is_folder && socket.has_ended() && !agent.can_review => {
                    Some(ServiceReply::Failed(OLD_AGENT.into()))
                }
                Work::Upload(upload) => upload.advance(socket),
                Work::Download(download) => {
                    let (has_data, reply) = (!socket.incoming.is_empty(), download.advance(socket));
                    if download.may_be_long && has_data {
                        self.deadline = Some(Instant::now() + PATIENCE);
                    }
                    reply
                }
                Work::Job(job) => {
                    let (was_running, reply) = (job.status.is_none(), job.advance(socket));
                    if job.is_main && was_running && job.status.is_some() {
                        agent.has_main_ended = true;
                        agent.review_queue.end_refusal();
                    }
                    match reply {
                        // The user has typed the escape.
                        Some(ServiceReply::Exited(status)) if job.status.is_none() => {
                            Some(ServiceReply::Abandoned(status))
                        }
                        reply => reply,
                    }
                }
            },
        );
        if let (Some(Work::Job(job)), Some(port)) = (&mut self.work, port) {
            job.controls
                .drain(..)
                .for_each(|control| agent.command(&AgentCommand::Steer { job: port, control }));
        }
        let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        let reply =
            reply.or(is_late.then(|| ServiceReply::Failed("the guest does not answer".into())));
        reply.is_some_and(|reply| self.end(&reply, agent))
    }

    /// Gives the terminal back before the client hears. Returns true.
    fn end(&mut self, reply: &ServiceReply, agent: &mut Agent) -> bool {
        self.work = None;
        self.port.take().into_iter().for_each(|port| agent.sockets.close(port));
        let _gone = self.link.send(reply);
        true
    }
}
