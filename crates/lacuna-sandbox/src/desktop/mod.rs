//! The desktop process's sandbox. It hosts drivers and sound libraries that differ from host to host, so what it
//! forbids fails with an error, and does not kill.

mod calls;
pub mod connector;
mod files;
mod sockets;
#[cfg(test)]
mod tests;

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use lacuna_protocol::DesktopNeeds;

pub use self::sockets::allowed_sockets;

/// A sandbox that has its first half. Landlock reaches only the threads that start later, so it comes first. seccomp
/// comes once the display is connected, so that the display may be a remote one, and sees this process as its peer.
#[must_use]
pub struct PendingSandbox {
    needs: DesktopNeeds,
    connector: OwnedFd,
    has_landlock: bool,
}

impl PendingSandbox {
    /// Takes the user's files away. It runs before any thread starts. A kernel without Landlock is no error here: it
    /// runs no session, and a message box must be able to say so.
    pub fn begin(needs: DesktopNeeds, connector: OwnedFd) -> Result<Self> {
        let has_landlock = files::restrict(needs).context("cannot enter the sandbox")?;
        Ok(Self { needs, connector, has_landlock })
    }

    /// Puts every thread under seccomp. It runs before anything from the monitor is read.
    pub fn complete(self) -> Result<()> {
        connector::use_for_this_process(self.connector);
        calls::restrict(self.needs, self.has_landlock).context("cannot enter the sandbox")
    }
}
