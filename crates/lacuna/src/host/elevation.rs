//! Runs one of Lacuna's own commands as root, through sudo or polkit.

use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail};
use nix::unistd::{Group, getgroups};

use super::exec::is_installed;
use super::seat::polkit::{DISMISSED, NOT_AUTHORIZED, TerminalAgent};
use crate::ui::message::say;
use crate::ui::terminal;

/// The groups that distributions allow to use sudo.
const ADMINISTRATORS: [&str; 3] = ["sudo", "wheel", "admin"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Elevator {
    Sudo,
    Pkexec,
}

impl Elevator {
    /// polkit also serves a user who is no administrator, but knows the password of one.
    fn choose(has_sudo: bool, has_pkexec: bool, sudo_would_work: bool) -> Option<Self> {
        match (has_sudo, has_pkexec) {
            (true, true) if sudo_would_work => Some(Self::Sudo),
            (_, true) => Some(Self::Pkexec),
            (true, false) => Some(Self::Sudo),
            (false, false) => None,
        }
    }

    fn of_host() -> Option<Self> {
        let mut groups =
            getgroups().into_iter().flatten().filter_map(|it| Group::from_gid(it).ok()?);
        let is_administrator = groups.any(|group| ADMINISTRATORS.contains(&&*group.name));
        Self::choose(
            is_installed("sudo"),
            is_installed("pkexec"),
            is_administrator && terminal::can_ask(),
        )
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The user for whom sudo or pkexec runs this process, and otherwise its own.
pub fn invoking_user() -> u32 {
    let named = |name| std::env::var(name).ok()?.parse().ok();
    let caller = ["PKEXEC_UID", "SUDO_UID"].into_iter().find_map(named).filter(|_| is_root());
    caller.unwrap_or(rustix::process::getuid().as_raw())
}

/// This program, run as root. It gets neither this process's environment nor its working folder.
pub struct RootCommand {
    /// Takes the subcommand and its arguments.
    pub command: Command,
    elevator: Option<Elevator>,
    _agent: Option<TerminalAgent>,
}

impl RootCommand {
    /// Tells the user why root is needed, unless this process is root. `purpose` goes on from "root is needed to".
    pub fn new(purpose: &str) -> Result<Self> {
        let program = std::env::current_exe()?;
        if is_root() {
            return Ok(Self { command: Command::new(program), elevator: None, _agent: None });
        }
        let Some(elevator) = Elevator::of_host() else {
            bail!(
                "root is needed to {purpose}, and neither sudo nor pkexec is installed; run this command as root"
            );
        };
        say(&format!("root is needed to {purpose}, so you may be asked for a password"));
        let (name, option, _agent) = match elevator {
            Elevator::Sudo => ("sudo", "--", None),
            // polkit does not accept the answer of pkexec's own agent.
            Elevator::Pkexec => ("pkexec", "--disable-internal-agent", TerminalAgent::start()),
        };
        let mut command = Command::new(name);
        command.arg(option).arg(program);
        Ok(Self { command, elevator: Some(elevator), _agent })
    }

    /// Waits for the command, and returns its exit status.
    pub fn run(mut self) -> Result<u8> {
        let status = self.command.status().context("cannot ask for root")?;
        self.exit_status(status)
    }

    /// For a caller that has started the command itself. sudo's own refusal is the status 1, after its message.
    pub fn exit_status(&self, status: ExitStatus) -> Result<u8> {
        match status.code() {
            Some(DISMISSED | NOT_AUTHORIZED) if self.elevator == Some(Elevator::Pkexec) => {
                bail!(
                    "polkit did not grant root; try again with an administrator's password, or run this command as root"
                )
            }
            Some(code) => Ok(u8::try_from(code)?),
            None => bail!("the command that ran as root ended with {status}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Elevator::{self, Pkexec, Sudo};

    #[test]
    fn sudo_is_passed_over_where_it_would_fail_and_polkit_is_there() {
        assert_eq!(Elevator::choose(true, true, true), Some(Sudo));
        assert_eq!(Elevator::choose(true, true, false), Some(Pkexec));
        assert_eq!(Elevator::choose(false, true, true), Some(Pkexec));
        assert_eq!(Elevator::choose(true, false, false), Some(Sudo));
        assert_eq!(Elevator::choose(false, false, true), None);
    }
}
