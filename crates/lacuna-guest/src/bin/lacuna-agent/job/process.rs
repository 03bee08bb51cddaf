//! Starts a job's program, in a session of its own, on pipes or a pseudo-terminal.
#![expect(unsafe_code, reason = "prepares the child between fork and exec")]

use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};

use lacuna_guest::messages::{JobSpec, JobTerminal};
use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, WaitOptions, getpid, pidfd_open, setpgid, waitpid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{
    InputModes, OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr, tcsetpgrp,
    tcsetwinsize,
};

use crate::account::Account;

pub struct Process {
    /// The ID of the program, and of its process group.
    pub id: Pid,
    /// It has the pipes. On a controlling terminal it is not the program: see [`leave_a_leader`].
    pub leader: Child,
    /// The agent's end of the pseudo-terminal.
    pub terminal: Option<File>,
    /// The leader's reports, or the pidfd of a program that has no leader.
    events: File,
    /// The program's status, as its leader has reported it.
    reported: Option<ExitStatus>,
}

/// A pseudo-terminal.
struct Pty {
    ours: File,
    theirs: OwnedFd,
}

pub fn resize(terminal: impl AsFd, [ws_row, ws_col]: [u16; 2]) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
}

impl Pty {
    fn open(terminal: &JobTerminal) -> io::Result<Self> {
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

/// Runs between fork and exec, in a session's leader. When a leader ends, Linux hangs up on the terminal's
/// foreground group, which would kill a script's `tee` before it has written all. So this process stays
/// behind as the leader, as a shell would, and the call returns in its child. `report` gets the child's ID, and then
/// its wait status each time that it stops, and when it ends.
fn leave_a_leader(report: &PipeWriter) -> io::Result<()> {
    // Linux sends this signal to a process that takes the terminal from the background.
    let background_access = SigSet::from(Signal::SIGTTOU);
    background_access.thread_block()?;
    let flags = libc::c_long::from(libc::SIGCHLD);
    // SAFETY: with these flags it is a fork, after which both copies only make system calls.
    let forked = unsafe { libc::syscall(libc::SYS_clone, flags, 0_u64, 0_u64, 0_u64, 0_u64) };
    let forked = i32::try_from(nix::errno::Errno::result(forked)?).unwrap_or_default();
    let Some(program) = Pid::from_raw(forked) else {
        rustix::io::write(report, &getpid().as_raw_pid().to_ne_bytes())?;
        setpgid(None, None)?;
        tcsetpgrp(stdin(), getpid())?;
        return Ok(background_access.thread_unblock()?);
    };
    rustix::stdio::dup2_stdout(report)?;
    // SAFETY: nothing uses these descriptors again. One of them keeps the agent's `spawn` waiting.
    unsafe { libc::syscall(libc::SYS_close_range, 2_u32, u32::MAX, 0_u32) };
    while let Ok(Some((_, status))) =
        retry_on_intr(|| waitpid(Some(program), WaitOptions::UNTRACED))
    {
        if !status.stopped() {
            let _hung_up = tcsetpgrp(stdin(), getpid());
        }
        let _agent_is_gone = rustix::io::write(stdout(), &status.as_raw().to_ne_bytes());
    }
    // SAFETY: `_exit` runs no handler and touches no memory.
    unsafe { libc::_exit(0) }
}

fn next_number(reports: &mut impl Read) -> Option<i32> {
    let mut bytes = [0; 4];
    reports.read_exact(&mut bytes).ok().map(|()| i32::from_ne_bytes(bytes))
}

impl Process {
    /// To be called within [`Account::act`].
    pub fn spawn(task: &JobSpec, account: &Account) -> io::Result<Self> {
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
        let (joins_errors, (mut reported, report)) = (task.joins_errors, io::pipe()?);
        let prepare = move || {
            rustix::process::setsid()?;
            // A script's `lacuna-agent serve &` ignores these, and the program would inherit that.
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                // SAFETY: the default action runs no code of this process's.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            if joins_errors {
                rustix::stdio::dup2_stderr(stdout())?;
            }
            if on_terminal[0] {
                rustix::process::ioctl_tiocsctty(stdin())?;
                leave_a_leader(&report)?;
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls, which is safe after a fork.
        unsafe { command.pre_exec(prepare) };
        let leader = command.spawn();
        // The command owns this process's copy of `report`, which must be closed before the read below.
        drop(command);
        let (leader, id) = (leader?, next_number(&mut reported).and_then(Pid::from_raw));
        let events = match id {
            Some(_) => reported.into(),
            None => pidfd_open(Pid::from_child(&leader), PidfdFlags::empty())?,
        };
        let (id, terminal) = (id.unwrap_or(Pid::from_child(&leader)), pty.map(|pty| pty.ours));
        Ok(Self { id, leader, terminal, events: events.into(), reported: None })
    }

    /// Readable when [`Process::next_stop`] has something.
    pub fn source(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// Returns the signal that has stopped the program, or `None` if that has ended.
    pub fn next_stop(&mut self) -> Option<u8> {
        (self.id != Pid::from_child(&self.leader)).then_some(())?;
        let status = ExitStatus::from_raw(next_number(&mut self.events)?);
        self.reported = Some(status).filter(|it| it.stopped_signal().is_none());
        status.stopped_signal()?.try_into().ok()
    }

    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let leaders = self.leader.wait()?;
        Ok(self.reported.unwrap_or(leaders))
    }
}
