//! `--import`, `lacuna send`, and files and folders that are dropped on the window.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use lacuna_files::review::{Destinations, ImportedOriginal};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{AgentSocket, PendingRequest, ServiceReply, ServiceRequest};
use lacuna_protocol::guest::numbered;
use rustix::event::{PollFd, PollFlags, poll};

use super::folder::Folder;
use crate::host::image::open_quietly;
use crate::session::registry;
use crate::ui::message::say;
use lacuna_images::agents_disk;

/// A session that has just started needs time to boot.
pub const BOOT_TIME: Duration = Duration::from_secs(90);
pub const PATIENCE: Duration = Duration::from_secs(3);

enum Source {
    File(File),
    Folder(Folder),
}

pub struct Import {
    path: PathBuf,
    /// Without links.
    real: PathBuf,
    /// A later change on the host is one that the session has not seen.
    opened: Duration,
    source: Source,
    /// What it takes on the guest's disk.
    pub size: u64,
    pub may_lack_agent: bool,
    /// It is the file of `lacuna open`.
    pub is_document: bool,
}

/// Says how to start the agent, unless its answer comes soon.
pub fn await_agent(client: &PendingRequest, patience: Duration) -> Result<()> {
    if poll(&mut [PollFd::new(&client.0, PollFlags::IN)], Some(&patience.try_into()?)) == Ok(0) {
        say(&format!(
            "waiting for the guest's agent. In an image of your own, run as root: mount -L {} /mnt && /mnt/lacuna-agent serve &",
            agents_disk::LABEL
        ));
    }
    Ok(())
}

impl Import {
    /// A folder goes without what is `hidden` in it.
    pub fn open(path: &Path, hidden: &[OsString]) -> Result<Self> {
        let opened = UNIX_EPOCH.elapsed()?;
        let real = || path.canonicalize().or_else(|_| std::path::absolute(path));
        let (size, source) = if path.is_dir() {
            let folder = Folder::read(real()?, hidden)?;
            (folder.size, Source::Folder(folder))
        } else {
            let file = open_quietly(path)?;
            ensure!(file.metadata()?.is_file(), "{} is a device, not a file", path.display());
            (file.metadata()?.len(), Source::File(file))
        };
        let (path, real) = (path.into(), real()?);
        Ok(Self { path, real, opened, source, size, may_lack_agent: true, is_document: false })
    }

    /// Returns its name in the guest's `~/Imported`, once it is there.
    pub fn send(
        self,
        agent_socket: &AgentSocket,
        destinations: &Destinations,
        patience: Duration,
    ) -> Result<OsString> {
        let Self { path, real, opened, source, may_lack_agent, is_document, .. } = self;
        let name = path.file_name().or(real.file_name()).unwrap_or("root".as_ref());
        let transfer = || {
            let (request, folder) = match source {
                Source::File(file) => (
                    ServiceRequest::Import { name: name.into(), file: Descriptor::new(file) },
                    None,
                ),
                Source::Folder(folder) => {
                    (ServiceRequest::ImportFolder { name: name.into() }, Some(folder))
                }
            };
            let client = agent_socket.ask(&request)?;
            if client.next_reply()? == ServiceReply::Waiting && may_lack_agent {
                await_agent(&client, patience)?;
            }
            folder.map(|it| it.send(&client)).transpose()?;
            let ServiceReply::Imported(number) = client.outcome()? else {
                bail!("the session has ended")
            };
            Ok(numbered(name, number.into()))
        };
        let name = transfer().with_context(|| format!("{} was not imported", path.display()))?;
        destinations.add(&ImportedOriginal {
            name: name.clone(),
            on_host: real.into(),
            sent: opened,
            is_document,
        })?;
        Ok(name)
    }
}

fn announce(file: impl Display) {
    say(&format!("{file} is in the session's folder ~/Imported"));
}

/// Does not wait. Standard error may be the desktop's log, which is not to learn the path.
pub fn take_dropped(
    path: PathBuf,
    agent_socket: Arc<AgentSocket>,
    destinations: Arc<Destinations>,
) {
    let send = move || {
        Import::open(&path, &destinations.read()?.0.hidden)?.send(
            &agent_socket,
            &destinations,
            PATIENCE,
        )
    };
    std::thread::spawn(move || match send() {
        Ok(_) => announce("the dropped file"),
        Err(error) if std::io::stderr().is_terminal() => say(&format!("{error:#}")),
        Err(_) => say("the dropped file was not imported; `lacuna send FILE` says why"),
    });
}

pub fn send(paths: &[PathBuf], id: Option<&str>) -> Result<()> {
    // A wrong path is the likelier mistake, and is named first.
    paths.iter().filter(|it| !it.is_dir()).try_for_each(|it| Import::open(it, &[]).map(drop))?;
    let admission = registry::admission(id, ", with --to")?;
    let (agent_socket, destinations) = (
        AgentSocket::new(admission.agent_socket.into_file()?),
        Destinations::from_shared(admission.destinations)?,
    );
    let hidden = destinations.read()?.0.hidden;
    paths.iter().try_for_each(|path| {
        Import::open(path, &hidden)?
            .send(&agent_socket, &destinations, PATIENCE)
            .map(|_| announce(path.display()))
    })
}
