//! A window in which the user chooses a file. Its process is new, and never meets the guest.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use lacuna_files::browsing;
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::{DesktopCommand, ProcessEnding, ProcessEvent};

use super::desktop;

/// Waits for the user. `None` if they choose nothing.
pub fn choose_file() -> Result<Option<PathBuf>> {
    let chooser = desktop::start(desktop::window_needs())?;
    let show = |folder: &Path| {
        let listing = MemfdPayload::pack(&browsing::list(folder, true))?;
        chooser.link.send(&DesktopCommand::ShowFolder(listing))
    };
    show(&std::env::home_dir().unwrap_or("/".into()))?;
    loop {
        match chooser.link.receive()? {
            // If the window has closed meanwhile, its link says so next.
            Some(ProcessEvent::ListFolder(folder)) => drop(show(folder.as_ref())),
            Some(ProcessEvent::FileChosen(path)) => return Ok(Some(path.into())),
            Some(ProcessEvent::Ended(ProcessEnding::Failed(cause))) => bail!(cause),
            _ => return Ok(None),
        }
    }
}
