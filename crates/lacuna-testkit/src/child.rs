//! A program that a test runs outside the lab.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::process::{ChildStdin, Command, Stdio};

use anyhow::Result;
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_emulator::JobEvent;
use lacuna_emulator::agent::relay;
use lacuna_verify::{DrivenProcess, ErrorLog, ProcessInput};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::Process;

struct Program {
    process: OwnedFd,
    input: ChildStdin,
    errors: ErrorLog,
}

/// Dropping the result ends it.
pub fn native_spawn(command: &mut Command) -> Process<'static> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let process = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).unwrap();
    let errors = ErrorLog::default();
    let program = Program { process, input: child.stdin.take().unwrap(), errors: errors.clone() };
    Process(DrivenProcess::new(program, errors, move |send| {
        send(JobEvent::Exited(relay(child, &send)));
    }))
}

impl ProcessInput for Program {
    fn send(&self, input: &str) -> Result<()> {
        crate::trace(input);
        Ok((&self.input).write_all(input.as_bytes())?)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ended = pidfd_send_signal(&self.process, Signal::TERM);
        until_ready(&self.process, PollFlags::IN, None).unwrap();
        // Its last words may say why the test has failed.
        if std::thread::panicking() {
            eprint!("{}", String::from_utf8_lossy(&self.errors.lock()));
        }
    }
}
