//! `lacuna send`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lacuna_files::review::Destinations;
use lacuna_protocol::agent_service::AgentSocket;
use rustix::fs::{Access, access};

use crate::session::guest_tasks::{AgentWait, FileImport};
use crate::session::registry;
use crate::ui::message::say;

/// It opens nothing, since there can be more files than descriptors.
fn check(path: &Path) -> Result<()> {
    let shown = path.display();
    let readable = access(path, Access::READ_OK).map_err(std::io::Error::from);
    readable.with_context(|| format!("cannot open {shown}"))?;
    ensure!(path.is_file() || path.is_dir(), "{shown} is a pipe or a device, not a file");
    Ok(())
}

pub fn run(paths: &[PathBuf], id: Option<&str>) -> Result<()> {
    // A wrong path is the likelier mistake, so it is named first, and before anything is sent.
    paths.iter().try_for_each(|path| check(path))?;
    let admission = registry::admission(id, ", with --to")?;
    admission.access.check_not_template()?;
    let agent_socket = AgentSocket::new(admission.agent_socket.into_file()?);
    let destinations = Destinations::from_shared(admission.destinations)?;
    let hidden = destinations.read()?.0.hidden;
    let wait = AgentWait::brief(admission.access.may_lack_agent);
    for path in paths {
        FileImport::open(path, &hidden)?.send(&agent_socket, &destinations, Some(wait))?;
        say(&format!("{} is in the session's folder ~/Imported", path.display()));
    }
    Ok(())
}
