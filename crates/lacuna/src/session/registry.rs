//! How commands find the running sessions. Each warden listens on abstract sockets, which are no files and
//! vanish with its process, so nothing remains of an ended session.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::Link;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::guest_tasks::Admission;
use crate::config::size::Size;
use crate::ui::message::{harmless, print, print_json, say};

/// How `lacuna stop` asks. It is one that the program of `lacuna exec` will not miss.
pub const STOP: Signal = Signal::POWER;
pub const SWITCH: Signal = Signal::USR2;

/// What the user gave on the command line, and nothing of the guest's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Details {
    pub image: Option<String>,
    pub program: Option<String>,
    pub memory_mib: u64,
    pub cpus: u8,
    pub emulated: bool,
    pub usb_input: bool,
    pub kind: Kind,
    pub uptime_seconds: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Private,
    /// A primary's, and private too.
    Child,
    Primary,
    /// It is booting, to be saved.
    Checkpoint,
}

#[derive(Clone, Copy)]
pub enum Socket {
    /// Answers with [`Details`].
    Details,
    /// Answers with an [`Admission`].
    Control,
}

impl Socket {
    fn prefix(self) -> String {
        format!(
            "lacuna{}/{}/",
            if let Self::Control = self { "-control" } else { "" },
            geteuid().as_raw()
        )
    }

    /// One that does not block, and its name for this session.
    pub fn make(self, id: &str) -> Result<(OwnedFd, SocketAddrUnix)> {
        let kind =
            if let Self::Control = self { SocketType::SEQPACKET } else { SocketType::STREAM };
        let socket = socket_with(
            AddressFamily::UNIX,
            kind,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        Ok((
            socket,
            SocketAddrUnix::new_abstract_name(format!("{}{id}", self.prefix()).as_bytes())?,
        ))
    }

    /// Anyone can bind any abstract name, so the listener's user is checked before anything else.
    fn reach(self, id: &str) -> Result<(UnixStream, Pid)> {
        let (socket, address) = self.make(id)?;
        connect(&socket, &address)?;
        let warden = socket_peercred(&socket)?;
        ensure!(warden.uid == geteuid(), "it is another user's");
        let stream = UnixStream::from(socket);
        stream.set_nonblocking(false)?;
        Ok((stream, warden.pid))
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

fn unreachable(id: &str) -> String {
    format!("session {id} cannot be reached; if it is suspended, continue it with `fg`")
}

impl Session {
    fn reach(id: &str) -> Result<Self> {
        let (stream, warden) = Socket::Details.reach(id)?;
        let process = pidfd_open(warden, PidfdFlags::empty())?;
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        let details = serde_json::from_reader(std::io::BufReader::new(stream.take(64 << 10))).ok();
        Ok(Self { id: id.into(), pid: warden.as_raw_nonzero().get(), details, process })
    }

    /// Also returns the IDs that take no connection, as a suspended warden's once its backlog is full.
    fn reach_each<'a>(ids: impl IntoIterator<Item = &'a str>) -> (Vec<Self>, Vec<String>) {
        let (mut reached, mut deaf) = (Vec::new(), Vec::new());
        for id in ids {
            match Self::reach(id) {
                Ok(session) => reached.push(session),
                Err(error) if error.downcast_ref() == Some(&Errno::AGAIN) => deaf.push(id.into()),
                // It has just ended, or is another user's.
                Err(_) => {}
            }
        }
        (reached, deaf)
    }

    fn all() -> Result<Vec<Self>> {
        let (reached, deaf) = Self::find()?;
        deaf.iter().for_each(|id| say(&unreachable(id)));
        Ok(reached)
    }

    fn find() -> Result<(Vec<Self>, Vec<String>)> {
        let sockets = std::fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
        let (sockets, marker) =
            (String::from_utf8_lossy(&sockets), format!(" @{}", Socket::Details.prefix()));
        let ids: BTreeSet<_> =
            sockets.lines().filter_map(|line| Some(line.split_once(&marker)?.1)).collect();
        Ok(Self::reach_each(ids))
    }

    fn row(&self) -> String {
        let Some(details) = &self.details else {
            return format!("{:<10}{:<9}not answering\n", self.id, self.pid);
        };
        let seconds = details.uptime_seconds;
        format!(
            "{:<10}{:<9}{:<10}{:<11}{:<6}{}{}{}\n",
            self.id,
            self.pid,
            format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
            Size { mib: details.memory_mib }.to_string(),
            details.cpus,
            harmless(
                details
                    .image
                    .as_ref()
                    .or(details.program.as_ref())
                    .map(String::as_str)
                    .unwrap_or("starter guest")
            ),
            match details.kind {
                Kind::Private => "",
                Kind::Child => " (a private child)",
                Kind::Primary => " (a primary: not private)",
                Kind::Checkpoint => " (a checkpoint in the making: not private)",
            },
            if details.emulated { " (emulated)" } else { "" },
        )
    }
}

pub fn list(json: bool) -> Result<()> {
    let sessions = Session::all()?;
    if json {
        print_json(&sessions)?;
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

pub fn admission(id: Option<&str>, others: &str) -> Result<Admission> {
    let session = choose(id, false, others)?.pop().context("no session is running")?;
    admission_of(&session.id)
}

pub fn admission_of(id: &str) -> Result<Admission> {
    let agent_socket = Link::<(), Admission>::new(Socket::Control.reach(id)?.0.into());
    agent_socket.receive()?.context("the session has ended")
}

/// Those that the running sessions use.
pub fn images() -> Vec<PathBuf> {
    let sessions = Session::all().unwrap_or_default();
    sessions.into_iter().filter_map(|session| Some(session.details?.image?.into())).collect()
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
    ensure!(!all || Session::find()?.1.is_empty(), "not every session is stopped");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warden_that_takes_no_connection_does_not_pass_for_an_ended_one() {
        let id = format!("test-{}", std::process::id());
        let (listener, address) = Socket::Details.make(&id).unwrap();
        rustix::net::bind(&listener, &address).unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let _fills_the_backlog = Socket::Details.reach(&id);
        let (reached, deaf) = Session::reach_each([&*id, "ended"]);
        assert_eq!((reached.len(), deaf), (0, vec![id]));
    }
}
