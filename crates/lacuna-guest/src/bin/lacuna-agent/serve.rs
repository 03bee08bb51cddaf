//! Starts the agent's parts, and hands each order and request to its own.

use std::io;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use lacuna_guest::frame;
use lacuna_guest::messages::{Cable, Order, Request, Task, Verdict};
use rustix::fs::Mode;
use rustix::mm::{MlockAllFlags, mlockall};

use crate::account::Account;
use crate::job::Jobs;
use crate::monitor::{Monitor, Stream};
use crate::offers::Offers;
use crate::private::{Children, Errand};
use crate::{
    clipboard, documents, during, exec, host_folder, imports, keyboard, modprobe, resumption,
    start, tokens,
};

struct Agent {
    account: Arc<Account>,
    jobs: Jobs,
    offers: Arc<Offers>,
    children: Arc<Children>,
    /// Held while a restored machine is being made its own, which requests wait for.
    resuming: RwLock<()>,
}

/// Without an account, this is `lacuna exec`, and the monitor names one.
pub fn run(account: Option<Account>) -> io::Result<()> {
    if account.is_some() {
        modprobe("vmw_vsock_virtio_transport");
        // It may run from the agent's disk, which a later release fills anew under a checkpoint.
        let _too_large = mlockall(MlockAllFlags::CURRENT);
    }
    let advice = "it needs root, vsock and a Lacuna session, and runs only once in each";
    let monitor = Arc::new(Monitor::listen().map_err(during(advice))?);
    let resumption = monitor.greet().map_err(during(advice))?.inspect(resumption::apply);
    let has_cable = resumption.is_none_or(|it| it.cable != Cable::Gone);
    let account = Arc::new(account.map_or_else(|| exec::settle(&monitor, has_cable), Ok)?);
    rustix::process::umask(Mode::from_raw_mode(account.0.umask));
    let _read_only = tokens::serve(&account).inspect_err(crate::complain);
    let offers = Offers::start(monitor.clone())?;
    let _no_home = host_folder::watch(&account, &offers).inspect_err(crate::complain);
    let children = Children::start(monitor.clone(), account.clone())?;
    let (jobs, resuming) = Default::default();
    let agent = Arc::new(Agent { account, jobs, offers, children, resuming });
    start({
        let monitor = monitor.clone();
        move || keyboard::watch_all(&monitor)
    });
    start({
        let (agent, monitor) = (agent.clone(), monitor.clone());
        move || {
            loop {
                let (agent, stream) = (agent.clone(), monitor.next_request()?);
                start(move || agent.answer(&stream));
            }
        }
    });
    loop {
        match monitor.next_order() {
            Ok(Order::Steer { job, steering }) => agent.jobs.steer(job, steering),
            Ok(Order::Verdict(verdict)) => agent.offers.conclude(verdict),
            Ok(Order::WindowIsOpen) => _ = exec::display::WINDOW.set(()),
            Ok(Order::Forked(outcome)) => agent.children.note_fork(outcome),
            Ok(Order::ChildEnded { child, status }) => agent.children.note_end(child, status),
            Ok(Order::Settle(_) | Order::Hello(_)) => {}
            Err(_) => agent.resume(&monitor)?,
        }
    }
}

impl Agent {
    fn resume(&self, monitor: &Monitor) -> io::Result<()> {
        const TRIES: usize = 50;
        let _resuming = self.resuming.write().unwrap_or_else(PoisonError::into_inner);
        // The kernel may still be closing the old streams, and take the new one with them.
        let mut greeted = monitor.greet();
        for _ in 1..TRIES {
            if greeted.is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
            greeted = monitor.greet();
        }
        greeted?.iter().for_each(resumption::apply);
        self.offers.conclude(Verdict::Unasked);
        self.children.forget();
        Ok(())
    }

    fn answer(&self, stream: &Stream) -> io::Result<()> {
        drop(self.resuming.read());
        match frame::receive(stream)? {
            Request::Run { job, task } => {
                let is_childs = task.is_main && task.arguments.is_empty();
                match is_childs.then(|| self.children.take_errand()).transpose()? {
                    Some(Errand { arguments, account }) => {
                        self.run(job, &Task { arguments, ..task }, &account, true, stream)
                    }
                    None => self.run(job, &task, &self.account, false, stream),
                }
            }
            Request::Import { name, size } => {
                imports::store(&self.account, &name, size, stream, &self.offers)
            }
            Request::Paste { size } => clipboard::set(&self.account, size, stream),
            Request::Export => self.offers.export(stream),
            Request::Copy => clipboard::get(&self.account, stream),
        }
    }

    fn run(
        &self,
        job: u32,
        task: &Task,
        account: &Account,
        is_childs: bool,
        stream: &Stream,
    ) -> io::Result<()> {
        // A child's older documents are the primary's, and are not lost.
        let since = is_childs.then(documents::now);
        self.jobs.run(job, task, account, stream)?;
        if task.is_main {
            self.offers.offer_each(documents::changed(account, &task.arguments, since), account);
        }
        stream.shutdown(std::net::Shutdown::Both)
    }
}
