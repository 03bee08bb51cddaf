//! A desktop keeps a program's standard error in its journal. So from a launcher, messages go to the session's
//! window, or wait for one of their own.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use lacuna_base::text::harmless;
use lacuna_protocol::{DesktopCommand, Link, MessageBox, ProcessEvent};

use super::terminal::nowhere;

pub const IN_WINDOW: &str = "--in-window";
const MAX_LINES: usize = 12;
const LONGEST_LINE: usize = 1000;

/// The original standard error, once `/dev/null` has replaced it.
static JOURNAL: OnceLock<OwnedFd> = OnceLock::new();
static QUEUE: Mutex<MessageQueue> =
    Mutex::new(MessageQueue { unseen: Vec::new(), window: None, shows_all: false });

struct MessageQueue {
    unseen: Vec<String>,
    window: Option<Link<DesktopCommand, ProcessEvent>>,
    /// Whether the window gets every message, and not only those about what the user did in it.
    shows_all: bool,
}

/// The user has said no, and needs no window to hear of it.
#[derive(Debug)]
pub struct Declined;

impl fmt::Display for Declined {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("not started")
    }
}

fn queue() -> MutexGuard<'static, MessageQueue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MessageQueue {
    fn pass_on(&mut self) {
        if let Some(window) = self.window.as_ref().filter(|_| self.shows_all) {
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

/// `line` has no control characters.
pub fn push(line: &str) {
    let mut queue = queue();
    queue.unseen.push(shortened(line));
    let surplus = queue.unseen.len().saturating_sub(MAX_LINES);
    queue.unseen.drain(..surplus);
    queue.pass_on();
}

/// Shows a line in the session's window too, if that hides the terminal.
pub fn repeat(line: &str) {
    let shows_all = queue().shows_all;
    if shows_all {
        note_in_window(line);
    }
}

/// For the outcome of something that the user did in the session's window. It goes nowhere else.
pub fn note_in_window(line: &str) {
    send_to_window(&DesktopCommand::Note(shortened(&harmless(line))));
}

/// The same for a success, which the bar shows for a moment.
pub fn confirm(words: &str) {
    send_to_window(&DesktopCommand::Confirm(words.into()));
}

/// Returns whether there is a window to ask in. It answers with [`ProcessEvent::Chosen`].
pub fn ask_in_window(question: MessageBox) -> bool {
    send_to_window(&DesktopCommand::Ask(question))
}

fn send_to_window(command: &DesktopCommand) -> bool {
    queue().window.as_ref().is_some_and(|window| window.send(command).is_ok())
}

/// `link` leads to the session's window, for as long as that is open.
pub fn use_window(link: Option<&Link<DesktopCommand, ProcessEvent>>, shows_all: bool) {
    let mut queue = queue();
    queue.shows_all = shows_all;
    let copy = link.and_then(|it| it.as_fd().try_clone_to_owned().ok());
    queue.window = copy.map(Link::new);
    queue.pass_on();
}

/// What no window has shown yet.
pub fn take_unseen() -> Vec<String> {
    std::mem::take(&mut queue().unseen)
}

/// The standard error that the launcher gave. A line that is written there must name no file.
pub fn journal() -> Option<File> {
    JOURNAL.get()?.try_clone().ok().map(File::from)
}
