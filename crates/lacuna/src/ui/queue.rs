//! A desktop keeps a program's standard error in its journal. So from a launcher, messages go to the session's
//! window, or wait for one of their own.

use std::fmt;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use lacuna_protocol::{DesktopCommand, Link, MessageBox, ProcessEvent};
use nix::sys::signal::SigSet;

use super::terminal::nowhere;
use crate::host::launcher::install::forget_last_use;
use crate::session::warden::MessageBoxWindow;

pub const IN_WINDOW: &str = "--in-window";
const MAX_LINES: usize = 12;
const LONGEST_LINE: usize = 1000;

/// The first standard error, once it has been replaced.
static JOURNAL: OnceLock<OwnedFd> = OnceLock::new();
static BOARD: Mutex<Board> = Mutex::new(Board { unseen: Vec::new(), window: None });

struct Board {
    unseen: Vec<String>,
    window: Option<Link<DesktopCommand, ProcessEvent>>,
}

/// The user has said no, and needs no window to hear of it.
#[derive(Debug)]
pub struct Declined;

impl fmt::Display for Declined {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("not started")
    }
}

fn board() -> MutexGuard<'static, Board> {
    BOARD.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Board {
    fn pass_on(&mut self) {
        if let Some(window) = &self.window {
            self.unseen.retain(|line| window.send(&DesktopCommand::Note(line.clone())).is_err());
        }
    }
}

pub fn speak_in_window() -> io::Result<()> {
    let (journal, nothing) = (io::stderr().as_fd().try_clone_to_owned()?, nowhere()?);
    JOURNAL.get_or_init(|| journal);
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    Ok(rustix::stdio::dup2_stderr(&nothing)?)
}

pub fn is_in_window() -> bool {
    JOURNAL.get().is_some()
}

pub fn shortened(line: &str) -> String {
    let (start, end) = (LONGEST_LINE / 2, line.len().saturating_sub(LONGEST_LINE / 2));
    if end <= start {
        return line.into();
    }
    format!(
        "{}…{}",
        &line[..line.floor_char_boundary(start)],
        &line[line.ceil_char_boundary(end)..]
    )
}

/// `line` is harmless.
pub fn pin(line: &str) {
    let mut board = board();
    board.unseen.push(shortened(line));
    let surplus = board.unseen.len().saturating_sub(MAX_LINES);
    board.unseen.drain(..surplus);
    board.pass_on();
}

/// `link` leads to the session's window, for as long as that is open.
pub fn use_window(link: Option<&Link<DesktopCommand, ProcessEvent>>) {
    let mut board = board();
    let copy = link.filter(|_| is_in_window()).and_then(|it| it.as_fd().try_clone_to_owned().ok());
    copy.iter().for_each(|_| forget_last_use());
    board.window = copy.map(Link::new);
    board.pass_on();
}

/// Shows what the user has not seen yet, and waits until they have.
pub fn conclude(has_failed: bool) {
    let lines = std::mem::take(&mut board().unseen);
    let Some(journal) = JOURNAL.get() else { return };
    let has_lines = !lines.is_empty();
    let show = || -> Result<usize> {
        SigSet::all().thread_unblock()?;
        let heading = if has_failed { "Lacuna cannot go on" } else { "The session has ended" };
        MessageBoxWindow::open(MessageBox {
            heading: heading.into(),
            lines,
            buttons: vec!["Close".into()],
        })?
        .choice()
    };
    // The lines can have a file's name, and this cannot.
    if has_lines && let (Err(error), Ok(journal)) = (show(), journal.try_clone()) {
        let _ = writeln!(std::fs::File::from(journal), "lacuna: cannot show a message: {error}");
    }
    forget_last_use();
}
