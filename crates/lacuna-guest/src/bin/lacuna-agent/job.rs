//! Runs a program for `lacuna exec` or `lacuna shell`, and carries its streams.

mod output;
mod process;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::time::Duration;

use lacuna_guest::messages::{ChunkKind, JobControl, JobSpec};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::termios::tcgetpgrp;

use self::output::{Notice, NoticeSender, Output};
use self::process::{Process, resize};
use crate::account::Account;
use crate::monitor::Stream;
use crate::{lock, start};

/// The time that a program gets to save its work, between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u32, Handle>>);

struct Handle {
    group: Pid,
    terminal: Option<File>,
    output: NoticeSender,
}

fn as_file(pipe: impl Into<OwnedFd>) -> File {
    pipe.into().into()
}

/// What a shell gives for a program that it cannot start.
pub fn status_for(error: &io::Error) -> u8 {
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

impl Jobs {
    pub fn run(
        &self,
        job: u32,
        task: &JobSpec,
        account: &Account,
        mut stream: &Stream,
    ) -> io::Result<()> {
        let status = match account.act(|| Process::spawn(task, account)) {
            Ok(process) => self.supervise(job, task, process, stream)?,
            Err(error) => {
                let is_raw =
                    task.terminal.as_ref().is_some_and(|it| it.streams[0] && it.streams[2]);
                let end = if is_raw { "\r\n" } else { "\n" };
                let text = format!("lacuna: cannot start the program: {error}{end}");
                stream.write_all(&ChunkKind::Errors.with(text.as_bytes()))?;
                ExitStatus::from_raw(i32::from(status_for(&error)) << 8)
            }
        };
        let code = lacuna_guest::exit_code(status).unwrap_or(u8::MAX);
        let bytes = Vec::from_iter([code].into_iter().chain(status.signal().map(|_| 1)));
        stream.write_all(&ChunkKind::Exited.with(&bytes))
    }

    fn supervise(
        &self,
        job: u32,
        task: &JobSpec,
        mut process: Process,
        stream: &Stream,
    ) -> io::Result<ExitStatus> {
        let group = process.id;
        let child = &mut process.leader;
        let terminal = process.terminal.take();
        let copy_of_terminal = || terminal.as_ref().map(File::try_clone).transpose();
        if let Some(mut input) = child.stdin.take().map(as_file).or(copy_of_terminal()?) {
            // Between plain files `io::copy` splices, and keeps the pipe locked while it waits for more.
            let mut stream: Box<dyn Read + Send> = Box::new(stream.try_clone()?);
            // A program may stop reading whenever it likes.
            start(move || io::copy(&mut stream, &mut input).map(drop).or(Ok(())));
        }
        let shows_output = task.terminal.as_ref().is_some_and(|it| it.streams[1]);
        let sources = [
            (ChunkKind::Output, child.stdout.take().map(as_file)),
            (ChunkKind::Errors, child.stderr.take().map(as_file)),
            (if shows_output { ChunkKind::Output } else { ChunkKind::Errors }, copy_of_terminal()?),
        ];
        let sources = sources.into_iter().filter_map(|(kind, it)| Some((kind, it?))).collect();
        let (output, notifier) = Output::new(sources)?;
        lock(&self.0).insert(job, Handle { group, terminal, output: notifier });
        let relayed = output.relay(&mut process, stream);
        lock(&self.0).remove(&job);
        // What is left in the foreground of a terminal ends with it.
        if relayed.is_err() || task.terminal.as_ref().is_some_and(|it| it.streams[0]) {
            let _ended = kill_process_group(group, Signal::HUP);
        }
        Ok(match (process.wait()?, relayed?) {
            // A signal ended the wait for its output, so some may be missing, and that is no success.
            (status, Some(signal)) if status.success() => ExitStatus::from_raw(signal.into()),
            (status, _) => status,
        })
    }

    /// Does nothing if the job has just ended.
    pub fn control(&self, job: u32, control: JobControl) {
        let all = lock(&self.0);
        let Some(&Handle { group, ref terminal, ref output }) = all.get(&job) else {
            return;
        };
        match control {
            JobControl::Signal(number) => {
                let signal = Signal::from_named_raw(number.into());
                // A terminal sends these to a whole job.
                let is_for_all = matches!(signal, Some(Signal::HUP | Signal::INT | Signal::QUIT));
                if is_for_all || signal == Some(Signal::TERM) {
                    output.send(Notice::End(Some(number)));
                }
                let is_job_control = matches!(signal, Some(Signal::STOP | Signal::CONT));
                let send =
                    if is_for_all || is_job_control { kill_process_group } else { kill_process };
                _ = signal.map(|it| send(group, it));
            }
            JobControl::Resize(size) => {
                // The kernel tells only a program whose input is that terminal.
                let _ = terminal.as_ref().map(|it| resize(it, size));
                if terminal.as_ref().is_none_or(|it| tcgetpgrp(it).is_err()) {
                    _ = kill_process_group(group, Signal::WINCH);
                }
            }
            JobControl::Close(kind) => output.send(Notice::Close(kind)),
            JobControl::Quit => {
                output.send(Notice::End(None));
                start(move || {
                    kill_process_group(group, Signal::TERM)?;
                    std::thread::sleep(GRACE);
                    kill_process_group(group, Signal::KILL).or(Ok(()))
                });
            }
        }
    }
}
