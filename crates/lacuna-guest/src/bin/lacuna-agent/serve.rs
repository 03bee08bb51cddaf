//! Starts the agent's parts, and hands each command and request to the part that it is for.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use lacuna_base::frame;
use lacuna_guest::messages::{
    AgentCommand, AgentEvent, JobSpec, MAX_COMMAND_FRAME, NetworkChange, ReviewVerdict,
    StreamRequest,
};
use rustix::fs::Mode;
use rustix::mm::{MlockAllFlags, mlockall};

use crate::account::Account;
use crate::changes::Changes;
use crate::job::Jobs;
use crate::monitor::{Monitor, Stream};
use crate::offers::Offers;
use crate::private::{ChildCommand, PrivateChildren};
use crate::{
    cgroup, clipboard, during, exec, host_folder, imports, keyboard, modprobe, resumption, start,
    tokens, windows,
};

/// A program can go on saving after its last window has closed.
const EXIT_TIME: Duration = Duration::from_secs(15);

struct Agent {
    account: Arc<Account>,
    monitor: Arc<Monitor>,
    jobs: Jobs,
    /// The program of `lacuna exec` or `lacuna open`, or a child's command.
    is_main_running: AtomicBool,
    offers: Arc<Offers>,
    children: Arc<PrivateChildren>,
    /// It is held while a restored machine gets its new randomness, time and addresses. Requests wait for that.
    resuming: RwLock<()>,
}

/// Without an account, this is `lacuna exec`, and the monitor names one.
pub fn run(account: Option<Account>) -> io::Result<()> {
    let is_exec = account.is_none();
    if !is_exec {
        modprobe("vmw_vsock_virtio_transport");
        // The agent may run from a disk that a later release fills anew under a checkpoint, so it must never page
        // itself in again.
        let _too_large = mlockall(MlockAllFlags::CURRENT);
        let _goes_on = crate::share::mount().inspect_err(crate::report_error);
    }
    let advice = "it needs root, vsock and a Lacuna session, and runs only once in each";
    let monitor = Arc::new(Monitor::listen().map_err(during(advice))?);
    let resumption = monitor.connect().map_err(during(advice))?.inspect(resumption::apply);
    let mut is_restored = resumption.is_some();
    let has_network = resumption.is_none_or(|it| it.network != NetworkChange::Gone);
    let account = Arc::new(account.map_or_else(|| exec::set_up(&monitor, has_network), Ok)?);
    rustix::process::umask(Mode::from_raw_mode(account.0.umask));
    let _read_only = tokens::serve(&account).inspect_err(crate::report_error);
    let offers = Offers::start(monitor.clone(), Changes::new(account.clone(), is_exec))?;
    let _no_home = host_folder::watch(&account, &offers).inspect_err(crate::report_error);
    let children = PrivateChildren::start(monitor.clone(), account.clone())?;
    let (jobs, is_main_running, resuming) = Default::default();
    let agent =
        Arc::new(Agent { account, monitor, jobs, is_main_running, offers, children, resuming });
    let [watching, serving] = [agent.clone(), agent.clone()];
    start(move || keyboard::watch_all(&watching.monitor));
    start(move || {
        loop {
            let stream = serving.monitor.next_request()?;
            let agent = serving.clone();
            start(move || agent.answer(&stream));
        }
    });
    loop {
        match agent.monitor.next_command() {
            Ok(AgentCommand::ControlJob { job, control }) => agent.jobs.control(job, control),
            Ok(AgentCommand::Verdict(verdict)) => agent.offers.conclude(verdict),
            Ok(AgentCommand::Undecided(entries)) => agent.offers.note_undecided(entries),
            Ok(AgentCommand::SetClock(time)) => {
                drop(resumption::set_clock(time).inspect_err(crate::report_error))
            }
            Ok(AgentCommand::WindowIsOpen) => _ = exec::display::WINDOW.set(()),
            Ok(AgentCommand::Forked(outcome)) => agent.children.note_fork(outcome),
            Ok(AgentCommand::ChildEnded { child, status }) => {
                agent.children.note_end(child, status)
            }
            Ok(AgentCommand::Configure(_) | AgentCommand::Hello(_)) => {}
            Err(_) => agent.resume(&mut is_restored)?,
        }
    }
}

impl Agent {
    fn resume(&self, is_restored: &mut bool) -> io::Result<()> {
        const TRIES: usize = 50;
        let monitor = &self.monitor;
        let _resuming = self.resuming.write().unwrap_or_else(PoisonError::into_inner);
        // The kernel may still be closing the old streams, and take the new one with them.
        let mut greeted = monitor.connect();
        for _ in 1..TRIES {
            if greeted.is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
            greeted = monitor.connect();
        }
        if greeted?.inspect(resumption::apply).is_some() && !std::mem::replace(is_restored, true) {
            self.offers.changes.start_anew([]);
        }
        self.offers.conclude(ReviewVerdict::Unasked);
        self.children.forget();
        Ok(())
    }

    fn answer(&self, mut stream: &Stream) -> io::Result<()> {
        drop(self.resuming.read());
        let changes = &self.offers.changes;
        let mut body = Vec::new();
        frame::read(stream, MAX_COMMAND_FRAME, &mut body)?;
        let (request, rest) = postcard::take_from_bytes(&body).map_err(io::Error::other)?;
        match request {
            StreamRequest::Run { job, task } => {
                match task.is_of_child().then(|| self.children.take_command()).transpose()? {
                    Some(ChildCommand { arguments, account }) => {
                        let working = Path::new(&account.0.folder);
                        let named = arguments.iter().skip(1).map(|it| working.join(it));
                        changes.start_anew(named.chain([account.home(), working.into()]));
                        self.run(job, &JobSpec { arguments, ..task }, &account, stream)
                    }
                    None => self.run(job, &task, &self.account, stream),
                }
            }
            StreamRequest::Import { name, size } => {
                imports::store(&self.account, changes, &name, stream, |path| {
                    let file = imports::receive_file(path, size, stream)?;
                    if rest == [1] { imports::make_executable(&file) } else { Ok(()) }
                })
            }
            StreamRequest::ImportFolder { name } => {
                imports::store(&self.account, changes, &name, stream, |path| {
                    imports::receive_folder(path, stream)
                })
            }
            StreamRequest::Paste { size } => clipboard::set_text(&self.account, size, stream),
            StreamRequest::PastePicture { size } => {
                clipboard::set_picture(&self.account, size, stream)
            }
            StreamRequest::Copy => clipboard::get(&self.account, stream),
            StreamRequest::Export => Err(io::ErrorKind::Unsupported.into()),
            StreamRequest::Fetch(indices) => self.offers.send_contents(&indices, stream),
            StreamRequest::Review(search) => {
                cgroup::freeze();
                self.offers.review(&search).and_then(|()| stream.write_all(&[1]))
            }
            StreamRequest::OfferChanges(search) => {
                stream.write_all(&[self.offers.offer_changes(&search)?.into()])
            }
            StreamRequest::CloseWindows { patience } => {
                if !windows::close(&self.account, exec::display::connect_to_xwayland(), patience) {
                    return Ok(());
                }
                let has_main_ended = || !self.is_main_running.load(Ordering::Acquire);
                windows::wait_until(Some(EXIT_TIME), has_main_ended);
                stream.write_all(&[1])
            }
        }
    }

    fn run(&self, job: u32, task: &JobSpec, account: &Account, stream: &Stream) -> io::Result<()> {
        self.is_main_running.fetch_or(task.is_main, Ordering::AcqRel);
        let outcome = self.jobs.run(job, task, account, stream);
        if task.is_main {
            self.is_main_running.store(false, Ordering::Release);
            if cgroup::has_run_out_of_memory() {
                self.monitor.tell(&AgentEvent::OutOfMemory)?;
            }
        }
        outcome.and(stream.shutdown(std::net::Shutdown::Both))
    }
}
