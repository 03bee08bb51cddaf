//! Starts a desktop process, or a review broker, which is the same program.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Result, bail};
use lacuna_protocol::{
    DesktopCommand, DesktopNeeds, DisplayServer, ProcessEnding, ProcessEvent, Renderer,
};
use lacuna_sandbox::desktop::{allowed_sockets, connector};
use rustix::process::{Uid, getuid};

use super::child_process::ChildProcess;
use crate::host::display::WindowSystem;
use crate::host::thread::spawn_thread;

const PROGRAM: &str = "lacuna-desktop";

/// What a process needs for a silent window on the user's desktop.
pub fn window_needs() -> DesktopNeeds {
    let display = WindowSystem::of_host().map(|system| match system {
        WindowSystem::Wayland(_) => DisplayServer::Wayland,
        WindowSystem::X11 => DisplayServer::X11,
    });
    DesktopNeeds { display, sound: false }
}

/// Whether the display's socket has a server. Any user can take a free X11 display, so that server must be this user's
/// or root's.
pub fn is_display_up() -> bool {
    let needs = window_needs();
    let sockets = allowed_sockets(needs);
    let owners = Vec::from_iter(sockets.iter().filter_map(|it| connector::owner_of(it)));
    let is_trusted = |owner: &Uid| {
        needs.display == Some(DisplayServer::Wayland) || owner.is_root() || *owner == getuid()
    };
    !owners.is_empty() && owners.iter().all(is_trusted)
}

/// The next command is its job.
pub fn start(needs: DesktopNeeds) -> Result<ChildProcess<DesktopCommand>> {
    let child = ChildProcess::start(PROGRAM, |command| {
        // The drivers would try to write their caches into the home folder.
        command.env("MESA_SHADER_CACHE_DISABLE", "true").env("__GL_SHADER_DISK_CACHE", "0");
        if needs.display != Some(DisplayServer::X11) {
            command.env_remove("DISPLAY");
        }
        command.stderr(Stdio::null())
    })?;
    let (link, serve) = connector::create(allowed_sockets(needs))?;
    spawn_thread("connector", serve)?;
    child.link.send(&DesktopCommand::Confine(needs, link))?;
    Ok(child)
}

/// The next command is [`DesktopCommand::BrokerReviews`].
pub fn start_review_broker() -> Result<ChildProcess<DesktopCommand>> {
    ChildProcess::start(PROGRAM, |command| command.arg0("lacuna-review").stderr(Stdio::null()))
}

/// What would draw a window.
pub fn renderer() -> Result<Renderer> {
    let child = start(window_needs())?;
    child.link.send(&DesktopCommand::Probe)?;
    match child.link.receive()? {
        Some(ProcessEvent::Renderer(renderer)) => Ok(renderer),
        Some(ProcessEvent::Ended(ProcessEnding::Failed(cause))) => bail!(cause),
        _ => bail!("the graphics driver crashed; set LACUNA_RENDERER=cpu"),
    }
}
