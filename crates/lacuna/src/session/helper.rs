//! A session that works for this one, in another process: a safe copy's renderer, or a gateway.

use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::Result;
use lacuna_base::frame;
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::process::{Pid, kill_process};

use super::registry::STOP;
use crate::config::SessionConfig;
use crate::ui::message::say;

/// Dropping it ends that session, and waits for its wipe.
pub struct HelperSession {
    process: Child,
    relay: Option<JoinHandle<()>>,
}

/// Signals are for the warden's loop, which may not have blocked them yet.
pub fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = thread::Builder::new().spawn(work);
    before.thread_set_mask()?;
    Ok(thread?)
}

impl HelperSession {
    /// Also returns a stream to its monitor. Its messages get `prefix`.
    pub fn start(
        config: &SessionConfig,
        output: Stdio,
        prefix: &'static str,
    ) -> Result<(Self, UnixStream)> {
        let ((ours, theirs), (messages, errors)) = (UnixStream::pair()?, io::pipe()?);
        frame::send(&ours, config)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("run-helper").stdin(OwnedFd::from(theirs)).stdout(output).stderr(errors);
        // Ctrl-C may be meant for a program in this session.
        let process = command.process_group(0).spawn()?;
        // From a launcher, only this process knows the way to the window.
        let relay = spawn_without_signals(move || {
            for line in BufReader::new(messages).lines().map_while(Result::ok) {
                say(&format!("{prefix}{}", line.strip_prefix("lacuna: ").unwrap_or(&line)));
            }
        })?;
        Ok((Self { process, relay: Some(relay) }, ours))
    }
}

impl Drop for HelperSession {
    fn drop(&mut self) {
        let _ended = kill_process(Pid::from_child(&self.process), STOP);
        let _status = self.process.wait();
        self.relay.take().map(JoinHandle::join);
    }
}
