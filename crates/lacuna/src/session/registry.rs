//! How commands find the running sessions. Each warden listens on abstract sockets, which are no files and
//! vanish with its process, so nothing remains of an ended session.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::{Descriptor, Link, OverallLevel};
use rustix::io::Errno;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open};
use serde::{Deserialize, Serialize};

use super::levels::CurrentLevels;
use crate::config::{Channel, Role, SessionConfig};
use crate::plan::{MachineSize, Plan};
use crate::ui::message::say;

/// The signal of `lacuna stop`. Others go on to the program of `lacuna exec`, which will not miss this one.
pub const STOP: Signal = Signal::POWER;
pub const SWITCH: Signal = Signal::USR2;

/// What the user gave on the command line, and nothing of the guest's.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionDetails {
    pub image: Option<String>,
    pub program: Option<String>,
    pub memory_mib: u64,
    pub cpus: u8,
    pub emulated: bool,
    pub usb_input: bool,
    pub kind: ListedRole,
    pub uptime_seconds: u64,
    /// A session that an older Lacuna started has none of these three.
    pub guest: Option<String>,
    pub network: Option<String>,
    pub level: Option<OverallLevel>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListedRole {
    Private,
    /// A primary's, and private too.
    Child,
    Primary,
    /// It is booting, to be saved.
    Checkpoint,
    /// It is part of the session that it serves, so no command finds it.
    Gateway,
}

impl SessionDetails {
    pub fn of(config: &SessionConfig, plan: &Plan) -> Self {
        let level = CurrentLevels::of(config, plan).shown().overall();
        Self { level: Some(level), ..Self::without_level(config, plan.machine.size) }
    }

    pub fn without_level(config: &SessionConfig, size: MachineSize) -> Self {
        let image = config.boot_file().map(|path| path.display().to_string());
        let program =
            config.exec().and_then(|exec| Some(exec.program.first()?.display().to_string()));
        let guest = match () {
            () if config.is_desktop_guest() => "desktop guest",
            () if config.is_tor_gateway() => "Tor gateway",
            () if config.is_starter_guest() => "starter guest",
            () => image.as_deref().or(program.as_deref()).unwrap_or("exec"),
        };
        Self {
            guest: Some(guest.into()),
            network: Some(config.network_name()),
            level: None,
            image,
            program,
            memory_mib: size.memory.mib,
            cpus: size.cpus,
            emulated: config.emulate,
            usb_input: config.hardware.has_usb_input(),
            kind: match config.role {
                Role::Private | Role::Survey => ListedRole::Private,
                Role::Gateway { .. } => ListedRole::Gateway,
                Role::Child { .. } => ListedRole::Child,
                Role::Primary { .. } => ListedRole::Primary,
                Role::Template { .. } => ListedRole::Checkpoint,
            },
            uptime_seconds: 0,
        }
    }
}

/// What the warden gives a command that wants something of its session.
#[derive(Serialize, Deserialize)]
pub struct Admission {
    pub agent_socket: Descriptor,
    /// For `lacuna send`, which records where each import came from.
    pub destinations: Descriptor,
    pub access: GuestAccess,
    /// A primary's socket for saving it.
    pub saver: Option<Descriptor>,
    /// A primary's, for its children.
    pub config: Option<MemfdPayload<SessionConfig>>,
}

/// What other commands can expect of a session's guest.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GuestAccess {
    pub allows_terminal: bool,
    pub may_lack_agent: bool,
    is_template: bool,
}

impl GuestAccess {
    pub fn of(config: &SessionConfig) -> Self {
        let is_template = config.role.is_template();
        let allows_terminal = !is_template && config.may_expose(Channel::Console);
        Self { allows_terminal, may_lack_agent: config.may_lack_agent(), is_template }
    }

    pub fn check_not_template(self) -> Result<()> {
        ensure!(
            !self.is_template,
            "that machine is only booting for `lacuna checkpoint create`; once it is saved, start a session from it"
        );
        Ok(())
    }

    fn check_terminal(self) -> Result<()> {
        self.check_not_template()?;
        ensure!(
            self.allows_terminal,
            "a terminal would be exposed, and the session's --require rules that out"
        );
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum SessionSocket {
    /// Answers with [`SessionDetails`].
    Details,
    /// Answers with an [`Admission`].
    Control,
    /// The same, for a command that will show something of the session on its terminal.
    Terminal,
}

impl SessionSocket {
    fn prefix(self) -> String {
        let kind = match self {
            Self::Details => "",
            Self::Control => "-control",
            Self::Terminal => "-terminal",
        };
        format!("lacuna{kind}/{}/", geteuid().as_raw())
    }

    /// Returns a socket that does not block, and the address that it has for the session with this ID.
    pub fn make(self, id: &str) -> Result<(OwnedFd, SocketAddrUnix)> {
        let kind =
            if let Self::Details = self { SocketType::STREAM } else { SocketType::SEQPACKET };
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

    fn admission(self, id: &str) -> Result<Admission> {
        let link = Link::<(), Admission>::new(self.reach(id)?.0.into());
        link.receive()?.context("the session has ended")
    }
}

#[derive(Serialize)]
pub struct RunningSession {
    pub id: String,
    pub pid: i32,
    /// Absent when the warden does not answer, as when it is suspended.
    #[serde(flatten)]
    pub details: Option<SessionDetails>,
    #[serde(skip)]
    pub process: OwnedFd,
}

fn unreachable(id: &str) -> String {
    format!("session {id} cannot be reached; if it is suspended, continue it with `fg`")
}

impl RunningSession {
    fn reach(id: &str) -> Result<Self> {
        let (stream, warden) = SessionSocket::Details.reach(id)?;
        let process = pidfd_open(warden, PidfdFlags::empty())?;
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        let details = serde_json::from_reader(std::io::BufReader::new(stream.take(64 << 10))).ok();
        Ok(Self { id: id.into(), pid: warden.as_raw_nonzero().get(), details, process })
    }

    /// Also returns the IDs that take no connection, as a suspended warden's once its backlog is full.
    fn reach_each<'a>(ids: impl IntoIterator<Item = &'a str>) -> (Vec<Self>, Vec<String>) {
        let (mut reached, mut unreached) = (Vec::new(), Vec::new());
        for id in ids {
            match Self::reach(id) {
                Ok(session) => reached.push(session),
                Err(error) if error.downcast_ref() == Some(&Errno::AGAIN) => {
                    unreached.push(id.into())
                }
                // It has just ended, or is another user's.
                Err(_) => {}
            }
        }
        (reached, unreached)
    }

    pub fn all() -> Result<Vec<Self>> {
        let (reached, unreached) = Self::find()?;
        unreached.iter().for_each(|id| say(&unreachable(id)));
        Ok(reached)
    }

    pub fn find() -> Result<(Vec<Self>, Vec<String>)> {
        let sockets = std::fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
        let (sockets, marker) =
            (String::from_utf8_lossy(&sockets), format!(" @{}", SessionSocket::Details.prefix()));
        let ids: BTreeSet<_> =
            sockets.lines().filter_map(|line| Some(line.split_once(&marker)?.1)).collect();
        Ok(Self::reach_each(ids))
    }
}

/// If several run and none is named, `others` ends the advice on how to name one.
pub fn choose(id: Option<&str>, all: bool, others: &str) -> Result<Vec<RunningSession>> {
    let mut sessions = RunningSession::all()?;
    sessions.retain(|session| id.is_none_or(|id| session.id.eq_ignore_ascii_case(id)));
    // One that Lacuna is saving in the background must not make the user name their only session.
    let is_template = |session: &RunningSession| {
        session.details.as_ref().is_some_and(|it| matches!(it.kind, ListedRole::Checkpoint))
    };
    if !all && !sessions.iter().all(is_template) {
        sessions.retain(|session| !is_template(session));
    }
    match (sessions.len(), id) {
        (0, Some(id)) => bail!("no session has the ID {id}; `lacuna list` shows them"),
        (0, None) if !all => bail!("no session is running"),
        (count @ 2.., None) if !all => {
            bail!("{count} sessions are running; give an ID from `lacuna list`{others}")
        }
        _ => Ok(sessions),
    }
}

fn choose_one(id: Option<&str>, others: &str) -> Result<String> {
    Ok(choose(id, false, others)?.pop().context("no session is running")?.id)
}

pub fn admission(id: Option<&str>, others: &str) -> Result<Admission> {
    admission_of(&choose_one(id, others)?)
}

pub fn admission_of(id: &str) -> Result<Admission> {
    SessionSocket::Control.admission(id)
}

/// From here on, the session's window shows `console` as exposed.
pub fn terminal_admission(id: Option<&str>) -> Result<Admission> {
    let admission = SessionSocket::Terminal.admission(&choose_one(id, "")?)?;
    admission.access.check_terminal().map(|()| admission)
}

/// The images that the running sessions use.
pub fn images() -> Vec<PathBuf> {
    let sessions = RunningSession::all().unwrap_or_default();
    sessions.into_iter().filter_map(|session| Some(session.details?.image?.into())).collect()
}

#[cfg(test)]
mod tests {
    use lacuna_protocol::saving::{CpuModel, SaveMoment};

    use super::*;
    use crate::config::{BootConfig, DataSize, GuestConfig, Net, Workload};

    #[test]
    fn a_built_in_guest_is_listed_by_its_name_and_devices_do_not_pass_for_no_network() {
        let boot = BootConfig { image: Some("/cache/image".into()), ..BootConfig::default() };
        let listed = |is_desktop, usb: &[&str]| {
            let guest = GuestConfig { boot: boot.clone(), is_desktop, ..GuestConfig::default() };
            let mut config =
                SessionConfig { workload: Workload::Guest(guest.into()), ..Default::default() };
            config.network.net = Net::None;
            config.hardware.usb = usb.iter().map(|id| id.parse().unwrap()).collect();
            let memory = DataSize { mib: 64 };
            let size = MachineSize {
                memory,
                boot_memory: None,
                cpus: 1,
                block_maps: memory,
                can_swap: false,
            };
            let SessionDetails { guest, network, image, .. } =
                SessionDetails::without_level(&config, size);
            [guest, network, image].map(Option::unwrap)
        };
        assert_eq!(listed(true, &[]), ["desktop guest", "none", "/cache/image"]);
        assert_eq!(listed(false, &["1:2"]), ["/cache/image", "devices", "/cache/image"]);
    }

    #[test]
    fn a_terminal_is_refused_for_its_real_reason() {
        let refusal = |role, required: &[&str]| {
            let require = required.iter().map(|it| it.parse().unwrap()).collect();
            let access =
                GuestAccess::of(&SessionConfig { role, require, ..SessionConfig::default() });
            [access.check_terminal(), access.check_not_template()]
                .map(|it| it.err().map(|it| it.to_string()))
        };
        assert_eq!(refusal(Role::Private, &["disk=sealed"]), [None, None]);
        let [terminal, files] = refusal(Role::Private, &["sealed"]);
        assert!(terminal.unwrap().contains("--require") && files.is_none());
        for text in
            refusal(Role::Template { when: SaveMoment::Now, processor: CpuModel::Host }, &[])
        {
            assert!(text.is_some_and(|it| it.contains("checkpoint create") && !it.contains("--require")));
        }
    }

    #[test]
    fn a_warden_that_takes_no_connection_does_not_pass_for_an_ended_one() {
        let id = format!("test-{}", std::process::id());
        let (listener, address) = SessionSocket::Details.make(&id).unwrap();
        rustix::net::bind(&listener, &address).unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let _fills_the_backlog = SessionSocket::Details.reach(&id);
        let (reached, unreached) = RunningSession::reach_each([&*id, "ended"]);
        assert_eq!((reached.len(), unreached), (0, vec![id]));
    }
}
