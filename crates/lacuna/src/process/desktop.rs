//! Starts a desktop process. Its first command says what it is for.

use std::process::Stdio;

use anyhow::{Result, bail};
use lacuna_protocol::{DesktopCommand, ProcessEnding, ProcessEvent, Renderer};

use super::child_process::ChildProcess;

pub fn start() -> Result<ChildProcess<DesktopCommand>> {
    ChildProcess::start("lacuna-desktop", |command| {
        // The drivers would write their caches into the home folder.
        command.env("MESA_SHADER_CACHE_DISABLE", "true").env("__GL_SHADER_DISK_CACHE", "0");
        command.stderr(Stdio::null())
    })
}

/// What would draw a window.
pub fn renderer() -> Result<Renderer> {
    let child = start()?;
    child.link.send(&DesktopCommand::Probe)?;
    match child.link.receive()? {
        Some(ProcessEvent::Renderer(renderer)) => Ok(renderer),
        Some(ProcessEvent::Ended(ProcessEnding::Failed(cause))) => bail!(cause),
        _ => bail!("the graphics driver crashed; use --display none"),
    }
}
