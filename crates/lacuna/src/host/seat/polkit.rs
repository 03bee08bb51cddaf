//! Asks for the user's password through polkit, by running `lacuna open-seat` under pkexec.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use rustix::process::{
    Pid, PidfdFlags, Signal, kill_process, pidfd_open, set_parent_process_death_signal,
};

const COMMAND: &str = "open-seat";
/// pkexec's exit statuses.
pub const DISMISSED: i32 = 126;
pub const NOT_AUTHORIZED: i32 = 127;

/// For a package that installs `lacuna` at `program`. Without it, pkexec asks for an administrator's password.
pub fn policy(program: &Path) -> String {
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<policyconfig>
  <action id="org.lacuna.open-seat">
    <description>Show a private session on the whole screen</description>
    <message>Your password is needed to show a private session on the whole screen</message>
    <icon_name>lacuna</icon_name>
    <defaults>
      <allow_any>no</allow_any>
      <allow_inactive>no</allow_inactive>
      <allow_active>auth_self</allow_active>
    </defaults>
    <annotate key="org.freedesktop.policykit.exec.path">{}</annotate>
    <annotate key="org.freedesktop.policykit.exec.argv1">{COMMAND}</annotate>
  </action>
</policyconfig>
"#,
        program.display()
    )
}

/// The child ends with the calling thread, so that no question outlasts its session.
#[expect(unsafe_code, reason = "a child would inherit this thread's blocked signals")]
fn spawn(command: &mut Command) -> io::Result<Child> {
    let prepare = || {
        SigSet::all().thread_unblock()?;
        Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
    };
    // SAFETY: the closure only makes system calls, which is safe after a fork.
    unsafe { command.pre_exec(prepare) }.spawn()
}

pub(super) fn pkexec(arguments: &[&str], streams: fn() -> Stdio) -> Result<Child> {
    let mut command = Command::new("pkexec");
    // polkit does not accept the answer of pkexec's own agent.
    command.arg("--disable-internal-agent").arg(std::env::current_exe()?).arg(COMMAND);
    spawn(command.args(arguments).stdin(streams()).stdout(streams()).stderr(streams()))
        .context("--display direct needs pkexec on a desktop; install the package of that name")
}

/// Asks on this process's terminal, if it has one and the desktop has no agent for polkit.
pub struct TerminalAgent(Child);

impl TerminalAgent {
    pub fn start() -> Option<Self> {
        let mut command = Command::new("pkttyagent");
        command.args(["--fallback", "--notify-fd", "1"]);
        let child =
            spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()));
        let mut agent = Self(child.ok()?);
        // It closes the pipe once it is registered.
        agent.0.stdout.as_mut()?.read_to_end(&mut Vec::new()).ok()?;
        Some(agent)
    }
}

impl Drop for TerminalAgent {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}

/// A question for the user's password. It is readable once that is over.
pub struct PasswordPrompt {
    child: Child,
    exited: OwnedFd,
    _agent: Option<TerminalAgent>,
}

impl PasswordPrompt {
    /// A terminal that the guest reads too must not be used, since the guest could get the password.
    pub fn open(may_use_terminal: bool) -> Result<Self> {
        let _agent = may_use_terminal.then(TerminalAgent::start).flatten();
        let child = pkexec(&["--only-ask"], Stdio::null)?;
        Ok(Self {
            exited: pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?,
            child,
            _agent,
        })
    }

    pub fn was_answered(mut self) -> bool {
        self.child.wait().is_ok_and(|status| status.success())
    }
}

impl AsFd for PasswordPrompt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.exited.as_fd()
    }
}

impl Drop for PasswordPrompt {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
