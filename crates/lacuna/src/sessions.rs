//! `lacuna list`, `stop` and `switch`. Each warden listens on an abstract socket, which is no file and
//! vanishes with its process, so nothing remains of an ended session.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::{PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

use crate::message::{harmless, print, say};
use crate::size::Size;
use crate::warden::Desktop;

/// How `lacuna stop` asks. Unlike after other signals, the session then exits with 0.
const STOP: Signal = Signal::USR1;
const SWITCH: Signal = Signal::USR2;

/// What the user gave on the command line, and nothing of the guest's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Details {
    pub image: Option<String>,
    pub memory_mib: u64,
    pub cpus: u8,
    pub emulated: bool,
    pub usb_input: bool,
    pub uptime_seconds: u64,
}

fn prefix() -> String {
    format!("lacuna/{}/", geteuid().as_raw())
}

/// A running session's presence: it answers `list`, and hears `stop` and other signals.
pub struct Announcement {
    listener: UnixListener,
    signals: SignalFd,
    details: Details,
    started: Instant,
}

pub enum Wakeup {
    Ready,
    /// The USB keyboard is to change sides.
    Switch,
    /// A USB device may have come.
    Plugged,
    /// The session is to end, with this exit status or this error.
    End(Result<u8>),
}

impl Announcement {
    /// From here on, signals no longer end the process by themselves.
    pub fn new(details: Details) -> Result<Self> {
        let signals = lacuna_erase::process::catch_ending_signals()?;
        let mut id = [0; 4];
        getrandom(&mut id, GetRandomFlags::empty())?;
        let name = format!("{}{:08x}", prefix(), u32::from_le_bytes(id));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, signals, details, started: Instant::now() })
    }

    /// Waits until `source` is readable, or a signal, the window or the USB devices have something.
    pub fn wait(
        &self,
        source: BorrowedFd,
        mut desktop: Option<&mut Desktop>,
        (usb, usb_patience): (Option<BorrowedFd>, Option<Duration>),
    ) -> Result<Wakeup> {
        let timeout = usb_patience.map(Timespec::try_from).transpose()?;
        loop {
            let window = desktop.as_deref().and_then(Desktop::source);
            let sources = [
                Some(source),
                Some(self.signals.as_fd()),
                Some(self.listener.as_fd()),
                window,
                usb,
            ];
            let mut polled: Vec<_> = sources
                .iter()
                .flatten()
                .map(|fd| PollFd::from_borrowed_fd(*fd, PollFlags::IN))
                .collect();
            let count = retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
            let mut readable = polled.iter().map(|fd| !fd.revents().is_empty());
            let [ready, signalled, asked, has_news, plugged] =
                sources.map(|source| source.is_some() && readable.next() == Some(true));
            if signalled && let Some(signal) = self.signals.read_signal()? {
                let number = u8::try_from(signal.ssi_signo)?;
                if i32::from(number) == SWITCH.as_raw() {
                    return Ok(Wakeup::Switch);
                }
                let is_stop = i32::from(number) == STOP.as_raw();
                return Ok(Wakeup::End(Ok(if is_stop { 0 } else { 128 + number })));
            }
            if has_news && let Some(wakeup) = desktop.as_deref_mut().and_then(Desktop::hear) {
                return Ok(wakeup);
            }
            if asked {
                let _ = self.answer();
            }
            if ready {
                return Ok(Wakeup::Ready);
            }
            if plugged || count == 0 {
                return Ok(Wakeup::Plugged);
            }
        }
    }

    fn answer(&self) -> Result<()> {
        let (mut client, _) = self.listener.accept()?;
        ensure!(socket_peercred(&client)?.uid == geteuid(), "another user asked");
        client.set_nonblocking(true)?;
        let details =
            Details { uptime_seconds: self.started.elapsed().as_secs(), ..self.details.clone() };
        Ok(client.write_all(&serde_json::to_vec(&details)?)?)
    }
}

#[derive(Serialize)]
struct Session {
    id: String,
    pid: i32,
    /// Absent when the warden does not answer, as when it is suspended.
    #[serde(flatten)]
    details: Option<Details>,
    #[serde(skip)]
    process: OwnedFd,
}

impl Session {
    /// Anyone can bind any abstract name, so the listener's user is checked before anything else.
    fn reach(id: &str) -> Result<Self> {
        let socket = socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        connect(
            &socket,
            &SocketAddrUnix::new_abstract_name(format!("{}{id}", prefix()).as_bytes())?,
        )?;
        let warden = socket_peercred(&socket)?;
        ensure!(warden.uid == geteuid(), "it is another user's");
        let process = pidfd_open(warden.pid, PidfdFlags::empty())?;
        let stream = UnixStream::from(socket);
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        let details = serde_json::from_reader(std::io::BufReader::new(stream.take(64 << 10))).ok();
        Ok(Self { id: id.into(), pid: warden.pid.as_raw_nonzero().get(), details, process })
    }

    fn all() -> Result<Vec<Self>> {
        let sockets = std::fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
        let (sockets, marker) = (String::from_utf8_lossy(&sockets), format!(" @{}", prefix()));
        let ids: BTreeSet<_> =
            sockets.lines().filter_map(|line| Some(line.split_once(&marker)?.1)).collect();
        Ok(ids.into_iter().filter_map(|id| Self::reach(id).ok()).collect())
    }

    fn row(&self) -> String {
        let Some(details) = &self.details else {
            return format!("{:<10}{:<9}not answering\n", self.id, self.pid);
        };
        let seconds = details.uptime_seconds;
        format!(
            "{:<10}{:<9}{:<10}{:<11}{:<6}{}{}\n",
            self.id,
            self.pid,
            format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
            Size { mib: details.memory_mib }.to_string(),
            details.cpus,
            harmless(details.image.as_deref().unwrap_or("starter guest")),
            if details.emulated { " (emulated)" } else { "" },
        )
    }
}

pub fn list(json: bool) -> Result<()> {
    let sessions = Session::all()?;
    if json {
        print(&(serde_json::to_string_pretty(&sessions)? + "\n"))?;
    } else if sessions.is_empty() {
        say("no session is running");
    } else {
        let rows: String = sessions.iter().map(Session::row).collect();
        print(&format!("ID        PID      UPTIME    MEMORY     CPUS  IMAGE\n{rows}"))?;
    }
    Ok(())
}

/// `others` ends the advice for a choice that is not clear.
fn choose(id: Option<&str>, all: bool, others: &str) -> Result<Vec<Session>> {
    let mut sessions = Session::all()?;
    sessions.retain(|session| id.is_none_or(|id| session.id.eq_ignore_ascii_case(id)));
    match (sessions.len(), id) {
        (0, Some(id)) => bail!("no session has the ID {id}; `lacuna list` shows them"),
        (0, None) if !all => bail!("no session is running"),
        (count @ 2.., None) if !all => {
            bail!("{count} sessions are running; give an ID from `lacuna list`{others}")
        }
        _ => Ok(sessions),
    }
}

pub fn switch(id: Option<&str>) -> Result<()> {
    for Session { id, details, process, .. } in choose(id, false, "")? {
        ensure!(
            details.is_none_or(|it| it.usb_input),
            "session {id} was not started with --input usb"
        );
        pidfd_send_signal(process, SWITCH)?;
    }
    Ok(())
}

/// Returns once the wardens have exited, which they do after the wipe.
pub fn stop(id: Option<&str>, all: bool) -> Result<()> {
    let sessions = choose(id, all, ", or --all")?;
    for session in &sessions {
        // One that has just ended by itself needs no signal.
        let _ = [STOP, Signal::CONT].map(|signal| pidfd_send_signal(&session.process, signal));
    }
    for session in &sessions {
        retry_on_intr(|| poll(&mut [PollFd::new(&session.process, PollFlags::IN)], None))?;
    }
    Ok(())
}
