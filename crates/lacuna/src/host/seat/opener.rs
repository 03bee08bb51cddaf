//! Opens a second logind session on a free terminal, since the desktop keeps control of its own. Only root can open
//! one, so `lacuna open-seat` runs through pkexec. Whoever has a terminal could fake a lock screen there, which is why
//! polkit asks for the user's password.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

use super::polkit::{DISMISSED, NOT_AUTHORIZED, TerminalAgent, pkexec};
use super::terminal::{self, VirtualTerminal};

/// The last terminal that a function key reaches.
const LAST_TERMINAL: u8 = 12;

/// The session lasts until this is dropped, or this process dies.
pub struct OpenedSession {
    child: Child,
    id: String,
}

impl OpenedSession {
    pub fn open() -> Result<Self> {
        let _agent = TerminalAgent::start();
        let mut opened = Self { child: pkexec(&[], Stdio::piped)?, id: String::new() };
        let Self { child, id } = &mut opened;
        BufReader::new(child.stdout.as_mut().context("no pipe")?).read_line(id)?;
        if !id.is_empty() {
            return Ok(opened);
        }
        let mut complaint = String::new();
        child.stderr.as_mut().context("no pipe")?.read_to_string(&mut complaint)?;
        let cause = complaint.lines().next().unwrap_or_default().trim_start_matches("lacuna: ");
        match child.wait()?.code() {
            Some(DISMISSED) => bail!("not started: --display direct needs your password"),
            Some(NOT_AUTHORIZED) => {
                bail!("not started: polkit did not allow --display direct ({cause})")
            }
            _ => bail!("cannot open a terminal for --display direct: {cause}"),
        }
    }

    pub fn id(&self) -> &str {
        self.id.trim()
    }
}

impl Drop for OpenedSession {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.child.wait();
    }
}

/// Runs as root. It becomes `systemd-run`, whose service prints the new session's ID, and lasts until its standard
/// input ends. systemd then switches back, so that happens even if every Lacuna process is killed.
pub fn serve() -> Result<()> {
    let user = std::env::var("PKEXEC_UID").ok().and_then(|user| user.parse::<u32>().ok());
    let user = user.context("only `lacuna run --display direct` runs this command")?;
    let home = terminal::active().context("this host has no virtual terminals")?;
    let own = VirtualTerminal::open(home)?.first_free()?.filter(|own| *own <= LAST_TERMINAL);
    let own = own.context("all the terminals from Ctrl+Alt+F1 to F12 are in use")?;
    // A switch is lost if logind resets the terminal just then.
    let go_home = format!(
        "for try in 1 2 3 4 5; do grep -qx tty{own} {} || break; busctl call org.freedesktop.login1 \
        /org/freedesktop/login1/seat/seat0 org.freedesktop.login1.Seat SwitchTo u {home}; sleep 0.2; done",
        terminal::ACTIVE
    );
    let properties = [
        "Description=Lacuna".into(),
        format!("User={user}"),
        "PAMName=login".into(),
        format!("TTYPath=/dev/tty{own}"),
        format!("ExecStopPost=+/bin/sh -c '{go_home}'"),
    ];
    let error = Command::new("systemd-run")
        .args(["--quiet", "--pipe", "--collect"])
        .args(properties.iter().map(|property| format!("--property={property}")))
        .args(["/bin/sh", "-c", "printenv XDG_SESSION_ID && exec cat"])
        .exec();
    Err(error).context("cannot run systemd-run")
}
