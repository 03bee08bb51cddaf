//! A shell that holds markers: a session's guest, or a control on the host itself.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

use super::client::ScannerClient;
use super::protocol::Request;
use crate::endings::{EndingKind, KILLED};
use crate::scripts::FILL;
use crate::{DrivenProcess, spawn_local};

/// The kernel erases or frees a killed session within a fraction of this.
const LONGEST_ERASURE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShellKind {
    StarterGuest,
    /// `sh`, under `lacuna exec`.
    Exec,
    Control,
}

pub struct MarkedShell {
    pub process: DrivenProcess<'static>,
    kind: ShellKind,
    pid: Pid,
    module_users_before: u32,
}

impl MarkedShell {
    /// With a `scanner`, it runs where that can swap it out. Otherwise it stays in the user's own login, as polkit needs.
    pub fn start(
        command: &Command,
        kind: ShellKind,
        scanner: Option<&ScannerClient>,
    ) -> Result<Self> {
        let mut waiting = Command::new("sh");
        waiting.args(["-c", r#"read -r go && exec "$@""#, "sh"]).arg(command.get_program());
        waiting.args(command.get_args());
        waiting.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        waiting.current_dir(command.get_current_dir().unwrap_or(Path::new("/")));
        let module_users_before = module_users();
        let (mut process, pid) = spawn_local(&mut waiting, |_| {})?;
        scanner.map(|it| it.ask(&Request::Enclose(pid.as_raw_pid()))).transpose()?;
        process.send("\n")?;
        match kind {
            ShellKind::StarterGuest => process.enter_guest()?,
            ShellKind::Exec | ShellKind::Control => process.enter_shell()?,
        }
        process.ask(FILL)?;
        Ok(Self { process, kind, pid, module_users_before })
    }

    /// Its first process, and all that descend from that.
    pub fn pids(&self) -> Vec<i32> {
        self.family().into_iter().map(|(pid, _)| pid).collect()
    }

    fn family(&self) -> Vec<(i32, String)> {
        let all = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all: Vec<_> = all
            .filter_map(|entry| parse_stat(&fs::read_to_string(entry.path().join("stat")).ok()?))
            .collect();
        let (mut family, mut next) = (vec![(self.pid.as_raw_pid(), String::new())], 0);
        while let Some(&(parent, _)) = family.get(next) {
            let children = all.iter().filter(|(_, _, its_parent)| *its_parent == parent);
            family.extend(children.map(|(pid, name, _)| (*pid, name.clone())));
            next += 1;
        }
        family
    }

    /// Returns whether its exit status was this ending's. Sessions end in the reverse of the order that they started in.
    pub fn end(mut self, ending: EndingKind) -> Result<bool> {
        let family = self.family();
        let signal = |signal, is_meant: &dyn Fn(i32, &str) -> bool| {
            let meant = family.iter().filter(|(pid, name)| is_meant(*pid, name));
            for pid in meant.filter_map(|(pid, _)| Pid::from_raw(*pid)) {
                // The helper that opens a terminal is root's, and ends by itself.
                let _gone_or_roots = kill_process(pid, signal);
            }
        };
        let expected = match ending {
            EndingKind::KillWarden => {
                signal(Signal::KILL, &|pid, _| pid == self.pid.as_raw_pid());
                KILLED
            }
            EndingKind::KillMonitor => {
                signal(Signal::KILL, &|_, name| name == "lacuna-monitor");
                1
            }
            EndingKind::KillAll => {
                // A script of the session's must live, to give the user their default sound output back.
                let is_meant = |pid, name: &str| {
                    pid == self.pid.as_raw_pid()
                        || name.starts_with("lacuna")
                        || self.kind == ShellKind::Control
                };
                // They are stopped first, so that none sees another die.
                [Signal::STOP, Signal::KILL].into_iter().for_each(|it| signal(it, &is_meant));
                KILLED
            }
            _ => {
                self.process.send(if self.kind == ShellKind::Exec {
                    "exit\n"
                } else {
                    "poweroff\n"
                })?;
                0
            }
        };
        let status = self.process.wait()?;
        // Nobody is left to wait for the kernel's part.
        let since = Instant::now();
        while expected == KILLED && since.elapsed() < LONGEST_ERASURE {
            std::thread::sleep(Duration::from_secs(1));
            if module_users() <= self.module_users_before {
                break;
            }
        }
        Ok(status == expected)
    }
}

/// Each session holds the core module until it is erased.
fn module_users() -> u32 {
    let count = fs::read_to_string("/sys/module/lacuna_core/refcnt").unwrap_or_default();
    count.trim().parse().unwrap_or(0)
}

/// A process's ID, its name, and its parent's ID.
fn parse_stat(stat: &str) -> Option<(i32, String, i32)> {
    let (pid, rest) = stat.split_once(" (")?;
    let (name, rest) = rest.rsplit_once(") ")?;
    Some((pid.parse().ok()?, name.into(), rest.split(' ').nth(1)?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_of_all_reaches_a_shells_descendants() {
        let mut shell = MarkedShell::start(&Command::new("sh"), ShellKind::Control, None).unwrap();
        // It keeps the shell's output open, so the wait would hang if it lived.
        shell.process.ask("(sleep 1000 & wait) &").unwrap();
        crate::wait_until("it has started", || Ok(shell.pids().len() == 3)).unwrap();
        assert!(shell.end(EndingKind::KillAll).unwrap());
    }

    #[test]
    fn a_name_cannot_imitate_a_parent() {
        assert_eq!(parse_stat("7 (a) S 1 (b) S 5 7"), Some((7, "a) S 1 (b".into(), 5)));
    }
}
