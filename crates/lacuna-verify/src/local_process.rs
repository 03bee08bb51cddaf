//! A program that runs on this host, and not in an emulated one.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::process::{ChildStdin, Command, Stdio};

use anyhow::{Context, Result};
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_emulator::JobEvent;
use lacuna_emulator::agent::relay;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::process::{DrivenProcess, ErrorLog, ProcessInput};

struct Program {
    process: OwnedFd,
    input: ChildStdin,
    errors: ErrorLog,
    trace: fn(&str),
}

/// Dropping the result ends it. `trace` hears of each input.
pub fn spawn_local(
    command: &mut Command,
    trace: fn(&str),
) -> Result<(DrivenProcess<'static>, Pid)> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let (pid, errors) = (Pid::from_child(&child), ErrorLog::default());
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let input = child.stdin.take().context("it has no input")?;
    let program = Program { process, input, errors: errors.clone(), trace };
    let driven = DrivenProcess::new(program, errors, move |send| {
        send(JobEvent::Exited(relay(child, &send)));
    });
    Ok((driven, pid))
}

impl ProcessInput for Program {
    fn send(&self, input: &str) -> Result<()> {
        (self.trace)(input);
        Ok((&self.input).write_all(input.as_bytes())?)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ended = pidfd_send_signal(&self.process, Signal::TERM);
        let _cannot_wait = until_ready(&self.process, PollFlags::IN, None);
        // Its last words may say why a test has failed.
        if std::thread::panicking() {
            eprint!("{}", String::from_utf8_lossy(&self.errors.lock()));
        }
    }
}
