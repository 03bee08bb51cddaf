//! The warden's care of the desktop process.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use lacuna_erase::module;
use lacuna_protocol::hardware::Holder;
use lacuna_protocol::{
    Descriptor, DesktopOrder, Ending, Purpose, Renderer, Report, Streams, WindowOrder,
};
use rustix::net::{Shutdown, shutdown};

use super::ward::Ward;
use super::{describe_death, exit_status};
use crate::announcement::Wakeup;
use crate::host::modules;
use crate::host::protection::Protection;
use crate::launcher;
use crate::message::say;
use crate::reception::Reception;

/// Dropping it ends the process, wipes, and scrubs after it if it died.
pub struct Desktop {
    /// `None` once it is finished.
    ward: Option<Ward<DesktopOrder>>,
    has_window: bool,
}

pub(super) fn start() -> Result<Ward<DesktopOrder>> {
    Ward::start("lacuna-desktop", |command| {
        // The drivers would write their caches into the home folder.
        command.env("MESA_SHADER_CACHE_DISABLE", "true").env("__GL_SHADER_DISK_CACHE", "0");
        command.stderr(Stdio::null())
    })
}

fn ask(order: &DesktopOrder) -> Result<Option<Report>> {
    let ward = start()?;
    ward.link.send(order)?;
    match ward.link.receive()? {
        Some(Report::Ended(Ending::Failed(cause))) => bail!(cause),
        report => Ok(report),
    }
}

/// What would draw a window.
pub fn renderer() -> Result<Renderer> {
    match ask(&DesktopOrder::Probe)? {
        Some(Report::Renderer(renderer)) => Ok(renderer),
        _ => bail!("the graphics driver crashed; use --display none"),
    }
}

impl Desktop {
    /// Returns once the window is open, with the monitor's end of their stream.
    pub fn start(
        protection: Option<&Protection>,
        window: Option<WindowOrder>,
        sound: Option<Streams>,
    ) -> Result<(Self, UnixStream)> {
        let mut ward = start()?;
        let memory = if protection.is_some_and(|protection| protection.module.is_ok()) {
            let session = module::create_session(module::Kind::PrivateInRam)
                .map_err(|refusal| anyhow!(modules::explain(&refusal)));
            ward.give_session(session?)?
        } else {
            ward.give_memfd(protection)?
        };
        let has_window = window.is_some();
        let opens_at_once = window.as_ref().is_some_and(|it| it.purpose != Purpose::Program);
        let (near, far) = UnixStream::pair()?;
        ward.link.send(&DesktopOrder::Serve {
            memory,
            stream: Descriptor::new(far),
            window,
            sound,
        })?;
        loop {
            match ward.link.receive()? {
                Some(Report::Ready) => {
                    launcher::use_window(opens_at_once.then_some(&ward.link));
                    return Ok((Self { ward: Some(ward), has_window }, near));
                }
                Some(Report::Notice(text)) => say(&text),
                Some(Report::Ended(Ending::Failed(cause))) => bail!(cause),
                _ => bail!(
                    "{} as it started",
                    describe_death("the desktop process", ward.finish()?.0)
                ),
            }
        }
    }

    /// Readable when [`Desktop::hear`] has something.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.ward.as_ref().map(|ward| ward.link.as_fd())
    }

    pub fn show_holder(&self, holder: Holder) {
        let _dead =
            self.ward.as_ref().map(|ward| ward.link.send(&DesktopOrder::InputMoved(holder)));
    }

    /// If the session is to end, the caller ends the monitor first.
    pub fn hear(&mut self, reception: &Reception) -> Option<Wakeup> {
        let outcome = match self.ward.as_ref()?.link.receive() {
            Ok(Some(Report::Notice(text))) => {
                say(&text);
                return None;
            }
            Ok(Some(Report::Dropped(path))) => {
                reception.take_dropped(path.as_ref());
                return None;
            }
            Ok(Some(Report::Switch)) => return Some(Wakeup::Switch),
            Ok(Some(Report::Ended(ending))) => exit_status(ending),
            _ => Err(anyhow!(
                "the window's process died; the session is over, and its memory is wiped"
            )),
        };
        if self.has_window {
            return Some(Wakeup::End(outcome));
        }
        say("the process that plays the sound has ended; the session goes on without sound");
        self.finish().err().map(|error| Wakeup::End(Err(error)))
    }

    /// Lets it start on its scrubbing.
    pub fn dismiss(&self) {
        launcher::use_window(None);
        if let Some(ward) = &self.ward {
            ward.link.close();
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.dismiss();
        let Some(mut ward) = self.ward.take() else { return Ok(()) };
        let (status, _) = ward.finish().context("the wipe of the desktop process is incomplete")?;
        // A library's child could hold the link open.
        shutdown(&ward.link, Shutdown::Read)?;
        while let Ok(Some(report)) = ward.link.receive() {
            if let Report::Notice(text) = report {
                say(&text);
            }
        }
        if self.has_window && !status.success() {
            let scrubbed = start().and_then(|mut scrubber| {
                scrubber.link.send(&DesktopOrder::Scrub)?;
                Ok(scrubber.finish()?.0.success())
            });
            say(if scrubbed.unwrap_or(false) {
                "the window could not clear its video memory, so a scrubber overwrote free video memory"
            } else {
                "the window could not clear its video memory, and the scrubber failed too"
            });
        }
        Ok(())
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
