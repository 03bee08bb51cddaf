//! One client's request, from its arrival to its reply.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use lacuna_protocol::guest::{self, MAX_CLIPBOARD, Order, Steering, Task, frame};
use lacuna_protocol::liaison::{KILLED, Reply, Request};
use lacuna_protocol::{Descriptor, Link};
use rustix::event::{PollFd, PollFlags};

use super::agent::Agent;
use super::job::Job;
use super::transfer::{Download, Upload};

/// Terminals, and files on their way in.
const MAX_CLIENTS: usize = 256;
const INTERRUPT: Steering = Steering::Signal(2);
const PATIENCE: Duration = Duration::from_mins(1);
const NO_TOOL: &str =
    "the guest needs xclip under X11, or wl-clipboard under Wayland and for `lacuna exec`";

enum Work {
    Job(Box<Job>),
    Upload(Upload),
    Download(Download),
}

pub struct Client {
    link: Link<Reply, Request>,
    work: Option<Work>,
    /// Until the agent has it.
    request: Option<guest::Request>,
    port: Option<u32>,
    /// A user waits at a dialog for some requests, which fail if nothing comes from the guest until then.
    pub deadline: Option<Instant>,
}

/// What a request means for the whole liaison.
pub enum Turn {
    Stay,
    Leave,
    QuitProgram,
}

impl Client {
    pub fn new(socket: Descriptor) -> io::Result<Self> {
        Ok(Self {
            link: Link::new(socket.into_file()?.into()),
            work: None,
            request: None,
            port: None,
            deadline: None,
        })
    }

    pub fn source(&self) -> PollFd<'_> {
        PollFd::from_borrowed_fd(self.link.as_fd(), PollFlags::IN)
    }

    fn job(&self) -> Option<&Job> {
        if let Some(Work::Job(job)) = &self.work { Some(job) } else { None }
    }

    pub fn is_program(&self) -> bool {
        self.job().is_some_and(|job| job.is_main)
    }

    /// The program of `lacuna exec` waits for the files of `--import`.
    pub fn may_be_importing(&self) -> bool {
        matches!(self.work, None | Some(Work::Upload(_)))
    }

    /// A shell may be on the terminal that has the question.
    fn is_held(&self, agent: &Agent) -> bool {
        self.job().is_some_and(|job| job.is_main || job.has_terminal) && agent.user.hold.is_set()
    }

    pub fn awaited(&self, agent: &mut Agent) -> Vec<PollFd<'_>> {
        let job = self
            .job()
            .filter(|_| !self.is_held(agent))
            .zip(self.port.and_then(|port| agent.sockets.get(port)));
        job.map(|(job, socket)| job.awaited(socket).collect()).unwrap_or_default()
    }

    /// Its link is readable.
    pub fn hear(&mut self, agent: &mut Agent, clients: usize) -> Turn {
        let outcome = match (self.link.receive(), self.work.is_some()) {
            (Ok(Some(Request::Run { .. } | Request::Import { .. })), false)
                if clients > MAX_CLIENTS =>
            {
                Err(io::Error::other(format!(
                    "the session already has {MAX_CLIENTS} terminals and transfers"
                )))
            }
            (Ok(Some(Request::Steer(steering))), true) => Ok(self.steer(steering, agent)),
            (Ok(Some(Request::Quit)), false) => return Turn::QuitProgram,
            (Ok(Some(request)), false) => self.begin(request, agent),
            _ => {
                self.steer(Steering::Signal(1), agent);
                Ok(Some(Reply::Done))
            }
        };
        let reply = outcome.unwrap_or_else(|error| Some(Reply::Failed(error.to_string())));
        if reply.is_some_and(|reply| self.end(&reply, agent)) { Turn::Leave } else { Turn::Stay }
    }

    /// A program that is not running cannot take a signal, which then ends the request.
    fn steer(&self, steering: Steering, agent: &mut Agent) -> Option<Reply> {
        let job = self.job()?;
        match (self.port.filter(|_| job.has_started && job.status.is_none()), steering) {
            // One Ctrl-C too many must not cost the documents that are about to be offered.
            (None, INTERRUPT) if job.is_main && job.status.is_some() => {}
            (None, Steering::Signal(number)) => {
                return Some(Reply::Exited(job.status.unwrap_or(number.saturating_add(128))));
            }
            (Some(job), _) => agent.order(&Order::Steer { job, steering }),
            (None, _) => {}
        }
        None
    }

    /// Returns whether it is over, as it is if the guest has not got as far as the program.
    pub fn quit(&mut self, agent: &mut Agent) -> bool {
        self.steer(Steering::Quit, agent);
        self.job().is_some_and(|job| !job.has_started && job.status.is_none())
            && self.end(&Reply::Exited(KILLED), agent)
    }

    fn begin(&mut self, request: Request, agent: &mut Agent) -> io::Result<Option<Reply>> {
        let upload = |file: Descriptor, refusal| {
            let file = file.into_file()?;
            let size = u64::try_from(rustix::fs::fstat(&file)?.st_size).unwrap_or_default();
            io::Result::Ok((Work::Upload(Upload { file, size, done: 0, refusal }), size))
        };
        let download = |file: Descriptor, sizes, refusal| {
            io::Result::Ok(Work::Download(Download {
                file: file.into_file()?,
                sizes,
                done: 0,
                refusal,
            }))
        };
        let (work, request) = match request {
            Request::Run { task, streams: [input, output, errors] } => {
                let task: Task = task.unpack()?;
                let job =
                    Job::new(&task, [input.into_file()?, output.into_file()?, errors.into_file()?]);
                (Work::Job(job.into()), guest::Request::Run { job: 0, task })
            }
            Request::Import { name, file } => {
                let (work, size) =
                    upload(file, "the guest did not store it; its disk may be full")?;
                (work, guest::Request::Import { name, size })
            }
            Request::Paste(file) => {
                upload(file, NO_TOOL).map(|(work, size)| (work, guest::Request::Paste { size }))?
            }
            Request::Export(file) => {
                let size = agent
                    .powerbox
                    .size_on_offer(agent.sockets.epoch)
                    .ok_or(io::Error::other("the session no longer offers it"))?;
                (
                    download(
                        file,
                        size..=size,
                        "the file has changed in the session since it was offered",
                    )?,
                    guest::Request::Export,
                )
            }
            Request::Copy(file) => {
                let refusal = "the guest's clipboard has no text or more than 1 MiB, or the guest lacks xclip or wl-clipboard";
                (download(file, 1..=MAX_CLIPBOARD, refusal)?, guest::Request::Copy)
            }
            Request::Answer(verdict) => {
                agent.answer(verdict);
                return Ok(Some(Reply::Done));
            }
            Request::Consent(consent) => {
                agent.tokens.answer(consent, &mut agent.sockets, &mut agent.user);
                return Ok(Some(Reply::Done));
            }
            Request::ReadLog(file) => {
                agent.tokens.write_log(file.into_file()?)?;
                return Ok(Some(Reply::Done));
            }
            Request::WindowIsOpen => {
                agent.order(&Order::WindowIsOpen);
                return Ok(Some(Reply::Done));
            }
            Request::Forked => {
                agent.note_birth();
                return Ok(Some(Reply::Done));
            }
            Request::ChildEnded { child, status } => {
                agent.note_end(child, status);
                return Ok(Some(Reply::Done));
            }
            Request::Steer(_) | Request::Quit => {
                return Err(io::Error::other("the request came out of turn"));
            }
        };
        let can_wait =
            matches!(request, guest::Request::Run { .. } | guest::Request::Import { .. });
        self.deadline = (!can_wait).then(|| Instant::now() + PATIENCE);
        if !agent.is_there() {
            if !can_wait {
                return Err(io::Error::other("the guest's lacuna-agent is not running"));
            }
            self.link.send(&Reply::Waiting)?;
        }
        (self.work, self.request) = (Some(work), Some(request));
        Ok(None)
    }

    /// Returns whether it is over.
    pub fn advance(&mut self, agent: &mut Agent, is_importing: bool) -> bool {
        let may_start = agent.is_there() && !(is_importing && self.is_program());
        if let Some(mut request) = self.request.take_if(|_| may_start) {
            let _gone = self.link.send(&Reply::Begun);
            self.port = Some(agent.sockets.connect(|port| {
                if let guest::Request::Run { job, .. } = &mut request {
                    *job = port;
                }
                frame::encode(&request).unwrap_or_default()
            }));
        }
        let port = self.port.filter(|_| !self.is_held(agent));
        let reply = port.and_then(|port| agent.sockets.get(port)).zip(self.work.as_mut()).and_then(
            |(socket, work)| match work {
                Work::Upload(upload) => upload.advance(socket),
                Work::Download(download) => {
                    if download.may_be_long() && !socket.incoming.is_empty() {
                        self.deadline = Some(Instant::now() + PATIENCE);
                    }
                    download.advance(socket)
                }
                Work::Job(job) => {
                    let (was_running, reply) = (job.status.is_none(), job.advance(socket));
                    if job.is_main && was_running && job.status.is_some() {
                        agent.powerbox.end_silence();
                    }
                    reply
                }
            },
        );
        if let (Some(Work::Job(job)), Some(port)) = (&mut self.work, port) {
            job.steerings
                .drain(..)
                .for_each(|steering| agent.order(&Order::Steer { job: port, steering }));
        }
        let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        let reply = reply.or(is_late.then(|| Reply::Failed("the guest does not answer".into())));
        reply.is_some_and(|reply| self.end(&reply, agent))
    }

    /// Gives the terminal back before the client hears. Returns true.
    fn end(&mut self, reply: &Reply, agent: &mut Agent) -> bool {
        self.work = None;
        self.port.take().into_iter().for_each(|port| agent.sockets.close(port));
        let _gone = self.link.send(reply);
        true
    }
}
