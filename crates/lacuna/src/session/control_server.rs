//! The warden's listening sockets, and its wait for whatever can happen in a session.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use lacuna_base::wait::Sources;
use lacuna_protocol::agent_service::KILLED;
use lacuna_protocol::{Exposure, Link, OverallLevel};
use nix::sys::signalfd::SignalFd;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{SocketFlags, accept_with, bind, listen};
use rustix::process::geteuid;
use rustix::rand::{GetRandomFlags, getrandom};

use super::desktop::DesktopSupervisor;
use super::guest_tasks::GuestTasks;
use super::registry::{Admission, ListedRole, STOP, SWITCH, SessionDetails, SessionSocket};
use super::wakeup::Wakeup;
use crate::host::hibernation;

pub struct ControlServer {
    control: Option<OwnedFd>,
    terminal: Option<OwnedFd>,
    listing: Option<OwnedFd>,
    signals: SignalFd,
    details: SessionDetails,
    started: Instant,
    guest_tasks: GuestTasks,
}

#[derive(PartialEq)]
enum Source {
    Monitor,
    Signal,
    Control,
    Terminal,
    Listing,
    Desktop,
    GuestTasks,
    Usb,
}

fn accept(listener: &Option<OwnedFd>) -> Result<OwnedFd> {
    let listener = listener.as_ref().context("the session has no such socket")?;
    let client = accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
    ensure!(socket_peercred(&client)?.uid == geteuid(), "another user asked");
    Ok(client)
}

impl ControlServer {
    /// It starts threads, which inherit the blocked signals that `signals` reads.
    pub fn new(
        details: SessionDetails,
        mut guest_tasks: GuestTasks,
        signals: SignalFd,
    ) -> Result<Self> {
        let mut id = [0; 4];
        getrandom(&mut id, GetRandomFlags::empty())?;
        let id = format!("{:08x}", u32::from_le_bytes(id));
        let open = |kind: SessionSocket| {
            if matches!(details.kind, ListedRole::Gateway) {
                return Ok(None);
            }
            let (socket, address) = kind.make(&id)?;
            bind(&socket, &address)?;
            listen(&socket, 128)?;
            anyhow::Ok(Some(socket))
        };
        // In this order, a session that is listed can also be reached.
        let control = open(SessionSocket::Control)?;
        let terminal = open(SessionSocket::Terminal)?;
        let listing = open(SessionSocket::Details)?;
        guest_tasks.open(&id)?;
        Ok(Self {
            control,
            terminal,
            listing,
            signals,
            details,
            started: Instant::now(),
            guest_tasks,
        })
    }

    /// Answers other commands, until something happens that the warden must act on.
    pub fn wait(
        &mut self,
        monitor: BorrowedFd,
        mut desktop: Option<&mut DesktopSupervisor>,
        (usb, usb_patience): (Option<BorrowedFd>, Option<Duration>),
    ) -> Result<Wakeup> {
        loop {
            let ready = Sources::new()
                .readable_fd(Source::Monitor, monitor)
                .readable(Source::Signal, &self.signals)
                .readable_fd(Source::Control, self.control.as_ref().map(AsFd::as_fd))
                .readable_fd(Source::Terminal, self.terminal.as_ref().map(AsFd::as_fd))
                .readable_fd(Source::Listing, self.listing.as_ref().map(AsFd::as_fd))
                .readable_fd(
                    Source::Desktop,
                    desktop.as_deref().and_then(DesktopSupervisor::source),
                )
                .readable_fd(Source::GuestTasks, self.guest_tasks.source())
                .readable_fd(Source::Usb, usb)
                .wait(usb_patience.map(|patience| Instant::now() + patience))?;
            let mut wakeup = if ready.has(Source::Signal) { self.handle_signal()? } else { None };
            if ready.has(Source::Desktop) && wakeup.is_none() {
                wakeup = desktop
                    .as_deref_mut()
                    .and_then(|desktop| desktop.handle_event(&mut self.guest_tasks));
            }
            match wakeup {
                Some(Wakeup::End(Ok(0))) if self.guest_tasks.workload.has_program() => {
                    return Ok(Wakeup::End(Ok(KILLED)));
                }
                Some(wakeup) => return Ok(wakeup),
                None => {}
            }
            let _client_gone = ready.has(Source::Control).then(|| self.admit());
            let _client_gone =
                ready.has(Source::Terminal).then(|| self.admit_terminal(desktop.as_deref_mut()));
            let _client_gone =
                ready.has(Source::Listing).then(|| self.describe(desktop.as_deref()));
            // The monitor's last message says more than a request's link that has closed.
            if ready.has(Source::Monitor) {
                return Ok(Wakeup::Monitor);
            }
            if ready.has(Source::GuestTasks)
                && let Some(status) = self.guest_tasks.handle_event()
            {
                return Ok(Wakeup::End(status));
            }
            if ready.has(Source::Usb) || ready.0.is_empty() {
                return Ok(Wakeup::Plugged);
            }
        }
    }

    /// For an ending that came from the monitor.
    pub fn conclude(&self, status: u8) -> Result<u8> {
        ensure!(
            status != 0 || !self.guest_tasks.workload.has_program(),
            "the session ended before its program did, and its changes were not saved; if that was not your doing, --console shows why"
        );
        Ok(self.guest_tasks.workload.conclude(status))
    }

    fn handle_signal(&mut self) -> Result<Option<Wakeup>> {
        let Some(signal) = self.signals.read_signal()? else { return Ok(None) };
        let number = u8::try_from(signal.ssi_signo)?;
        let workload = &mut self.guest_tasks.workload;
        Ok(match i32::from(number) {
            signal if signal == STOP.as_raw() => Some(Wakeup::End(Ok(0))),
            signal if signal == hibernation::SIGNAL as i32 => Some(Wakeup::End(Err(anyhow!(
                "the host began to hibernate; the session is over, and its memory is wiped"
            )))),
            signal
                if signal == SWITCH.as_raw()
                    && (self.details.usb_input || !workload.has_program()) =>
            {
                Some(Wakeup::Switch)
            }
            _ => workload.signal(number).map(|status| Wakeup::End(Ok(status))),
        })
    }

    fn admit(&self) -> Result<()> {
        Ok(Link::<Admission, ()>::new(accept(&self.control)?)
            .send(&self.guest_tasks.admission()?)?)
    }

    fn admit_terminal(&mut self, desktop: Option<&mut DesktopSupervisor>) -> Result<()> {
        let (client, admission) = (accept(&self.terminal)?, self.guest_tasks.admission()?);
        if admission.access.allows_terminal {
            self.details.level = self.details.level.min(Some(OverallLevel::NotSealed));
            desktop.into_iter().for_each(|desktop| desktop.expose(Exposure::Console));
        }
        Ok(Link::<Admission, ()>::new(client).send(&admission)?)
    }

    fn describe(&self, desktop: Option<&DesktopSupervisor>) -> Result<()> {
        let details = SessionDetails {
            uptime_seconds: self.started.elapsed().as_secs(),
            level: desktop.and_then(DesktopSupervisor::overall_level).or(self.details.level),
            ..self.details.clone()
        };
        Ok(UnixStream::from(accept(&self.listing)?).write_all(&serde_json::to_vec(&details)?)?)
    }
}
