//! Sends a file or a folder into the guest: for `--import`, `lacuna send`, or a drop on the window.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use lacuna_files::review::{Destinations, ImportedOriginal};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{AgentSocket, ServiceReply, ServiceRequest};
use lacuna_protocol::guest::numbered;

use super::agent_wait::AgentWait;
use super::folder::FolderImport;
use crate::host::image::open_quietly;

enum Source {
    File(File),
    Folder(FolderImport),
}

pub struct FileImport {
    path: PathBuf,
    /// The path with its links resolved.
    real: PathBuf,
    /// When it was opened. The session has not seen a change on the host that is later.
    opened: Duration,
    source: Source,
    /// What it takes on the guest's disk.
    pub size: u64,
    /// It was given to `lacuna open`.
    pub is_document: bool,
}

impl FileImport {
    /// A folder goes without what is `hidden` in it.
    pub fn open(path: &Path, hidden: &[OsString]) -> Result<Self> {
        let opened = UNIX_EPOCH.elapsed()?;
        let real = || path.canonicalize().or_else(|_| std::path::absolute(path));
        let (size, source) = if path.is_dir() {
            let folder = FolderImport::read(real()?, hidden)?;
            (folder.size, Source::Folder(folder))
        } else {
            let file = open_quietly(path)?;
            ensure!(file.metadata()?.is_file(), "{} is a device, not a file", path.display());
            (file.metadata()?.len(), Source::File(file))
        };
        let (path, real) = (path.into(), real()?);
        Ok(Self { path, real, opened, source, size, is_document: false })
    }

    /// Returns its name in the guest's `~/Imported`, once it is there.
    pub fn send(
        self,
        agent_socket: &AgentSocket,
        destinations: &Destinations,
        wait: Option<AgentWait>,
    ) -> Result<OsString> {
        let Self { path, real, opened, source, is_document, .. } = self;
        let name = path.file_name().or(real.file_name()).unwrap_or("root".as_ref());
        let transfer = || {
            let (request, folder) = match source {
                Source::File(file) => {
                    // Each file on a FAT drive has that bit, and a document must never run.
                    let is_program = !is_document && file.metadata()?.mode() & 0o100 != 0;
                    (
                        ServiceRequest::Import {
                            name: name.into(),
                            file: Descriptor::new(file),
                            is_program,
                        },
                        None,
                    )
                }
                Source::Folder(folder) => {
                    (ServiceRequest::ImportFolder { name: name.into() }, Some(folder))
                }
            };
            let client = agent_socket.ask(&request)?;
            if client.next_reply()? == ServiceReply::Waiting
                && let Some(wait) = wait
            {
                wait.explain(&client)?;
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
