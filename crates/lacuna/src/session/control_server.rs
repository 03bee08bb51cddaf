//! A running session's presence: it answers the other commands, and hears signals.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use lacuna_protocol::agent_service::KILLED;
use lacuna_protocol::{Descriptor, Link};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{SocketFlags, accept_with, bind, listen};
use rustix::process::geteuid;
use rustix::rand::{GetRandomFlags, getrandom};

use super::guest_tasks::{Admission, GuestTasks};
use super::registry::{Details, STOP, SWITCH, Socket};
use super::warden::Desktop;
use crate::host::hibernation;

pub struct ControlServer {
    listeners: [OwnedFd; 2],
    signals: SignalFd,
    details: Details,
    started: Instant,
    guest_tasks: GuestTasks,
}

pub enum Wakeup {
    Ready,
    /// The USB keyboard is to change sides.
    Switch,
    /// A USB device may have come.
    Plugged,
    /// A desktop process has replaced a dead one, and this stream leads to it.
    NewDesktop(Descriptor),
    /// The session is to end, with this exit status or this error.
    End(Result<u8>),
}

fn accept(listener: &OwnedFd) -> Result<OwnedFd> {
    let client = accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
    ensure!(socket_peercred(&client)?.uid == geteuid(), "another user asked");
    Ok(client)
}

impl ControlServer {
    /// From here on, signals no longer end the process by themselves.
    pub fn new(details: Details, mut guest_tasks: GuestTasks) -> Result<Self> {
        let resizes =
            SigSet::from_iter(guest_tasks.workload.has_program().then_some(Signal::SIGWINCH));
        let signals = lacuna_erase::process::catch_ending_signals(resizes | hibernation::SIGNAL)?;
        let mut id = [0; 4];
        getrandom(&mut id, GetRandomFlags::empty())?;
        let id = format!("{:08x}", u32::from_le_bytes(id));
        let open = |kind: Socket| {
            let (socket, address) = kind.make(&id)?;
            bind(&socket, &address)?;
            listen(&socket, 128)?;
            anyhow::Ok(socket)
        };
        // A session that is listed has its socket.
        let listeners = [open(Socket::Control)?, open(Socket::Details)?];
        guest_tasks.open(&id)?;
        Ok(Self { listeners, signals, details, started: Instant::now(), guest_tasks })
    }

    /// Waits until `source` is readable, or a signal, the window, the program or the USB devices have
    /// something.
    pub fn wait(
        &mut self,
        source: BorrowedFd,
        mut desktop: Option<&mut Desktop>,
        (usb, usb_patience): (Option<BorrowedFd>, Option<Duration>),
    ) -> Result<Wakeup> {
        let timeout = usb_patience.map(Timespec::try_from).transpose()?;
        loop {
            let sources = [
                Some(source),
                Some(self.signals.as_fd()),
                Some(self.listeners[0].as_fd()),
                Some(self.listeners[1].as_fd()),
                desktop.as_deref().and_then(Desktop::source),
                self.guest_tasks.source(),
                usb,
            ];
            let mut polled: Vec<_> = sources
                .iter()
                .flatten()
                .map(|fd| PollFd::from_borrowed_fd(*fd, PollFlags::IN))
                .collect();
            let count = retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
            let mut readable = polled.iter().map(|fd| !fd.revents().is_empty());
            let [ready, signalled, knocked, asked, has_news, has_reply, plugged] =
                sources.map(|source| source.is_some() && readable.next() == Some(true));
            let mut wakeup = if signalled { self.hear_signal()? } else { None };
            if has_news && wakeup.is_none() {
                wakeup =
                    desktop.as_deref_mut().and_then(|desktop| desktop.hear(&mut self.guest_tasks));
            }
            match wakeup {
                Some(Wakeup::End(Ok(0))) if self.guest_tasks.workload.has_program() => {
                    return Ok(Wakeup::End(Ok(KILLED)));
                }
                Some(wakeup) => return Ok(wakeup),
                None => {}
            }
            let _gone = (knocked.then(|| self.admit()), asked.then(|| self.describe()));
            // The monitor's last words say more than a link that has closed.
            if ready {
                return Ok(Wakeup::Ready);
            }
            if has_reply && let Some(status) = self.guest_tasks.hear() {
                return Ok(Wakeup::End(status));
            }
            if plugged || count == 0 {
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

    fn hear_signal(&mut self) -> Result<Option<Wakeup>> {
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
        Ok(Link::<Admission, ()>::new(accept(&self.listeners[0])?)
            .send(&self.guest_tasks.admission()?)?)
    }

    fn describe(&self) -> Result<()> {
        let details =
            Details { uptime_seconds: self.started.elapsed().as_secs(), ..self.details.clone() };
        Ok(UnixStream::from(accept(&self.listeners[1])?)
            .write_all(&serde_json::to_vec(&details)?)?)
    }
}
