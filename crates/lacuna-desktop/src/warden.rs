//! This process's link to the warden, which also takes its messages. Its standard error leads nowhere, since ALSA and
//! the graphics drivers print what they like.

use std::ffi::OsString;
use std::sync::Arc;

use lacuna_base::wait::{self, PollFlags};
use lacuna_protocol::{DesktopCommand, DesktopLink, Exposure, ProcessEnding, ProcessEvent};
use nix::sys::signalfd::SignalFd;
use rustix::net::{Shutdown, shutdown};

pub struct WardenConnection {
    pub link: DesktopLink,
    pub signals: SignalFd,
}

impl WardenConnection {
    /// The panic's message could quote session data, so only its place is sent.
    pub fn report_panics(self: &Arc<Self>) {
        let warden = self.clone();
        std::panic::set_hook(Box::new(move |panic| {
            if let Some(place) = panic.location() {
                warden.notice(format!("internal error at {place}; please report it"));
            }
            std::process::abort();
        }));
    }

    pub fn notice(&self, text: String) {
        let _ = self.link.send(&ProcessEvent::Notice(text));
    }

    pub fn expose(&self, exposure: Exposure) {
        let _ = self.link.send(&ProcessEvent::Exposed(exposure));
    }

    pub fn pass_dropped(&self, path: OsString) {
        let _ = self.link.send(&ProcessEvent::Dropped(path));
    }

    /// Says how this process ends. The warden heeds only the first call.
    pub fn end(&self, failure: Option<&anyhow::Error>) {
        let ending = failure
            .map_or(ProcessEnding::Stopped, |error| ProcessEnding::Failed(format!("{error:#}")));
        let _ = self.link.send(&ProcessEvent::Ended(ending));
    }

    /// Returns once the warden has hung up or died, a signal has come, or after
    /// [`WardenConnection::stop_waiting`].
    pub fn wait(&self, handle: impl Fn(DesktopCommand)) {
        while let Ok(Some(_)) = wait::unless_cancelled(&self.link, PollFlags::IN, &self.signals)
            && let Ok(Some(command)) = self.link.receive()
        {
            handle(command);
        }
        if let Ok(Some(signal)) = self.signals.read_signal() {
            let _ = self.link.send(&ProcessEvent::Ended(ProcessEnding::Signal(
                signal.ssi_signo.to_le_bytes()[0],
            )));
        }
    }

    pub fn stop_waiting(&self) {
        let _ = shutdown(&self.link, Shutdown::Read);
    }
}
