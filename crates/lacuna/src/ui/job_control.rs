//! Shows the user's shell what has happened to a program in the guest, as if that were this process.
#![expect(unsafe_code, reason = "Rust's runtime ignores SIGPIPE, and handles SIGSEGV")]

use std::io::{self, Write};
use std::sync::OnceLock;

use nix::sys::signal::{SigHandler, SigSet, Signal, killpg, raise, signal};
use nix::unistd::getpgrp;

/// Who gets a signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Process,
    /// A raw terminal has kept the key from the rest of the job, such as a script with a loop.
    Group,
}

static ENDING: OnceLock<Reach> = OnceLock::new();

/// Returns if the signal does not end this process.
fn deliver(number: Signal, reach: Reach) -> nix::Result<()> {
    match reach {
        Reach::Process => raise(number),
        Reach::Group => killpg(getpgrp(), number),
    }?;
    SigSet::from(number).thread_unblock()?;
    SigSet::from(number).thread_block()
}

/// Returns once the shell lets the job go on. SIGTSTP must be blocked in every thread.
pub fn suspend(reach: Reach) {
    let _goes_on = deliver(Signal::SIGTSTP, reach);
}

/// The exit status will stand for a signal.
pub fn note_fatal_signal(reach: Reach) {
    ENDING.get_or_init(|| reach);
}

/// The last call, after the wipe. It returns unless [`note_fatal_signal`] was called.
pub fn die_by_signal(status: u8) {
    use Signal::{SIGINT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU};
    let (Some(&reach), Ok(number)) = (ENDING.get(), Signal::try_from(i32::from(status) - 128))
    else {
        return;
    };
    // The guest has chosen the number.
    if [SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU].contains(&number)
        || lacuna_erase::process::forbid_core_dumps().is_err()
    {
        return;
    }
    if number != SIGKILL {
        // SAFETY: the default action runs no code of this process's.
        let _stays = unsafe { signal(number, SigHandler::SigDfl) };
    }
    let _exits = deliver(number, if number == SIGINT { reach } else { Reach::Process });
}

/// Names the session in the terminal's title, until it is dropped.
pub struct SessionTitle(());

impl SessionTitle {
    /// `None` for a terminal that may not know xterm's stack of titles.
    pub fn show() -> Option<Self> {
        let kind = std::env::var("TERM").ok()?;
        ["xterm", "tmux", "alacritty", "foot"].iter().find(|it| kind.starts_with(**it))?;
        write_now("\x1b[22;0t\x1b]0;Lacuna: private session\x07");
        Some(Self(()))
    }
}

impl Drop for SessionTitle {
    fn drop(&mut self) {
        write_now("\x1b[23;0t");
    }
}

fn write_now(text: &str) {
    let _hung_up = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
}
