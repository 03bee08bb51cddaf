//! Runs a program for `lacuna exec` or `lacuna shell`, and carries its streams.
#![expect(unsafe_code, reason = "prepares the child between fork and exec")]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use lacuna_guest::messages::{Chunk, Steering, Task, Terminal};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{
    InputModes, OptionalActions, OutputModes, Winsize, tcgetattr, tcgetpgrp, tcsetattr,
    tcsetwinsize,
};

use crate::account::Account;
use crate::monitor::Stream;
use crate::{lock, start};

const PIECE: usize = 32 << 10;
/// Of each stream, after the program's end. A child that it left behind could write for ever.
const LAST_PIECES: usize = 64;
/// For a program to save its work, once the window is closed.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u32, Handle>>);

struct Handle {
    group: Pid,
    terminal: Option<File>,
    closings: Sender<Chunk>,
    wake: OwnedFd,
}

/// A pseudo-terminal.
struct Pty {
    ours: File,
    theirs: OwnedFd,
}

fn resize(terminal: impl AsFd, [ws_row, ws_col]: [u16; 2]) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
}

impl Pty {
    fn open(terminal: &Terminal) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = openpt(flags)?;
        unlockpt(&ours)?;
        let (theirs, mut settings) = (ioctl_tiocgptpeer(&ours, flags)?, tcgetattr(&ours)?);
        settings.input_modes |= InputModes::IUTF8;
        // A terminal that is not raw adds its own carriage returns.
        settings.output_modes.set(OutputModes::OPOST, terminal.streams[0]);
        tcsetattr(&ours, OptionalActions::Now, &settings)?;
        resize(&ours, terminal.size)?;
        Ok(Self { ours: ours.into(), theirs })
    }
}

/// Returns the program, and our end of its terminal. It runs as the user.
fn spawn(task: &Task, account: &Account) -> io::Result<(Child, Option<File>)> {
    let shell = [account.variable("SHELL").unwrap_or("/bin/sh".as_ref()).into()];
    let arguments = if task.arguments.is_empty() { &shell } else { &task.arguments[..] };
    let mut command = account.command(&arguments[0]);
    command.args(&arguments[1..]);
    if task.is_main {
        command.current_dir(&account.0.folder);
    }
    command.envs(task.terminal.as_ref().and_then(|it| Some(("TERM", it.kind.as_ref()?))));
    let pty = task.terminal.as_ref().map(Pty::open).transpose()?;
    let on_terminal = task.terminal.as_ref().map_or([false; 3], |it| it.streams);
    let [input, output, errors] =
        on_terminal.map(|is_on_it| match pty.as_ref().filter(|_| is_on_it) {
            Some(pty) => pty.theirs.try_clone().map(Stdio::from),
            None => Ok(Stdio::piped()),
        });
    command.stdin(input?).stdout(output?).stderr(errors?);
    let joins_errors = task.joins_errors;
    let prepare = move || {
        rustix::process::setsid()?;
        if joins_errors {
            rustix::stdio::dup2_stderr(rustix::stdio::stdout())?;
        }
        if on_terminal[0] {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls, which is safe after a fork.
    unsafe { command.pre_exec(prepare) };
    Ok((command.spawn()?, pty.map(|pty| pty.ours)))
}

fn as_file(pipe: impl Into<OwnedFd>) -> File {
    pipe.into().into()
}

impl Jobs {
    pub fn run(
        &self,
        job: u32,
        task: &Task,
        account: &Account,
        mut stream: &Stream,
    ) -> io::Result<()> {
        let status = match account.act(|| spawn(task, account)) {
            Ok((child, terminal)) => self.tend(job, task, child, terminal, stream)?,
            Err(error) => {
                let is_raw =
                    task.terminal.as_ref().is_some_and(|it| it.streams[0] && it.streams[2]);
                let text = format!(
                    "lacuna: cannot start the program: {error}{}\n",
                    if is_raw { "\r" } else { "" }
                );
                stream.write_all(&Chunk::Errors.with(text.as_bytes()))?;
                // As a shell's.
                if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
            }
        };
        stream.write_all(&Chunk::Exited.with(&[status]))
    }

    fn tend(
        &self,
        job: u32,
        task: &Task,
        mut child: Child,
        terminal: Option<File>,
        mut stream: &Stream,
    ) -> io::Result<u8> {
        let copy_of_terminal = || terminal.as_ref().map(File::try_clone).transpose();
        if let Some(mut input) = child.stdin.take().map(as_file).or(copy_of_terminal()?) {
            // Between plain files `io::copy` splices, and keeps the pipe locked while it waits for more.
            let mut stream: Box<dyn Read + Send> = Box::new(stream.try_clone()?);
            // A program may stop reading whenever it likes.
            start(move || io::copy(&mut stream, &mut input).map(drop).or(Ok(())));
        }
        let shows_output = task.terminal.as_ref().is_some_and(|it| it.streams[1]);
        let sources = [
            (Chunk::Output, child.stdout.take().map(as_file)),
            (Chunk::Errors, child.stderr.take().map(as_file)),
            (if shows_output { Chunk::Output } else { Chunk::Errors }, copy_of_terminal()?),
        ];
        let mut sources: Vec<_> =
            sources.into_iter().filter_map(|(kind, it)| Some((kind, it?))).collect();
        let (group, (closings, closed)) = (Pid::from_child(&child), channel());
        let (exit, wake) =
            (pidfd_open(group, PidfdFlags::empty())?, eventfd(0, EventfdFlags::CLOEXEC)?);
        lock(&self.0).insert(job, Handle { group, terminal, closings, wake: wake.try_clone()? });
        let mut relay = || {
            stream.write_all(&Chunk::Started.with(&[]))?;
            let (mut buffer, mut pieces_left) = (vec![0; PIECE], LAST_PIECES);
            while pieces_left > 0 {
                let files = [exit.as_fd(), wake.as_fd()]
                    .into_iter()
                    .chain(sources.iter().map(|it| it.1.as_fd()));
                let mut polled: Vec<_> =
                    files.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
                rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
                let ready: Vec<_> = polled.iter().map(|it| !it.revents().is_empty()).collect();
                if ready[0] {
                    pieces_left = if ready[2..].contains(&true) { pieces_left - 1 } else { 0 };
                }
                for index in (0..sources.len()).rev().filter(|index| ready[2 + index]) {
                    let (kind, source) = &mut sources[index];
                    match source.read(&mut buffer) {
                        Ok(count @ 1..) => stream.write_all(&kind.with(&buffer[..count]))?,
                        _ => drop(sources.remove(index)),
                    }
                }
                if ready[1] {
                    rustix::io::read(&wake, &mut [0; 8])?;
                    closed
                        .try_iter()
                        .for_each(|closed| sources.retain(|(kind, _)| *kind != closed));
                }
            }
            io::Result::Ok(())
        };
        let relayed = relay();
        lock(&self.0).remove(&job);
        if relayed.is_err() {
            drop(sources);
            let _ended = kill_process_group(group, Signal::HUP);
        }
        let status = child.wait()?;
        relayed.map(|()| lacuna_guest::exit_code(status).unwrap_or(u8::MAX))
    }

    /// The job may just have ended.
    pub fn steer(&self, job: u32, steering: Steering) {
        let all = lock(&self.0);
        let Some(&Handle { group, ref terminal, ref closings, ref wake }) = all.get(&job) else {
            return;
        };
        match steering {
            Steering::Signal(number) => match Signal::from_named_raw(number.into()) {
                // A terminal sends these to a whole job.
                Some(it @ (Signal::HUP | Signal::INT | Signal::QUIT)) => {
                    _ = kill_process_group(group, it);
                }
                other => _ = other.map(|it| kill_process(group, it)),
            },
            Steering::Resize(size) => {
                // The kernel tells only a program whose input is that terminal.
                let _ = terminal.as_ref().map(|it| resize(it, size));
                if terminal.as_ref().is_none_or(|it| tcgetpgrp(it).is_err()) {
                    _ = kill_process_group(group, Signal::WINCH);
                }
            }
            Steering::Close(kind) => {
                _ = (closings.send(kind), rustix::io::write(wake, &1_u64.to_ne_bytes()))
            }
            Steering::Quit => start(move || {
                kill_process_group(group, Signal::TERM)?;
                std::thread::sleep(GRACE);
                kill_process_group(group, Signal::KILL).or(Ok(()))
            }),
        }
    }
}
