//! The guest's half of a session: terminals, files in and out, the clipboard, tokens, forks and the USB chord. Under
//! `lacuna exec` it is also the first process.

mod account;
mod cgroup;
mod changes;
mod clipboard;
mod exec;
mod host_folder;
mod imports;
mod job;
mod keyboard;
mod local;
mod monitor;
mod netlink;
mod offers;
mod private;
mod resumption;
mod safe_copy;
mod serve;
mod share;
mod tokens;
mod windows;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use lacuna_guest::descriptors;
use lacuna_guest::safe_copy::{DPI, PRINT_DPI, RENDER, RENDER_FOR_PRINT, WRITE};

use crate::account::Account;

const USAGE: &str = "\
usage: lacuna-agent offer FILE...      ask the host's user to save these files
       lacuna-agent review             ask about all that was saved in the home folder, before a power-off
       lacuna-agent close-windows      ask each window to close; fails if one is open after a minute
       lacuna-agent tokens             the public keys of --token, as lines for authorized_keys
       lacuna-agent serve [USER]       as root: serve the session, for that user
in `lacuna primary`:
       lacuna-agent private                       a shell in a private child
       lacuna-agent private run COMMAND...        a command in one, on the host's terminal
       lacuna-agent private start COMMAND...      the same in the background; prints its number
       lacuna-agent private list
       lacuna-agent private signal NUMBER [NAME]  TERM, or HUP, INT, QUIT, KILL, USR1, USR2, ALRM
       lacuna-agent private wait NUMBER           exits with its status";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|it| it.to_string_lossy()).collect();
    let outcome = match words.iter().map(|it| &**it).collect::<Vec<_>>()[..] {
        _ if std::process::id() == 1 => exec::init::run(),
        ["offer", _, ..] => offers::offer_command(&arguments[1..]),
        ["review"] => offers::review_command(),
        ["close-windows"] => windows::command(),
        ["private", ..] => match private::command::run(&arguments[1..]) {
            Some(Ok(status)) => return status.into(),
            Some(Err(error)) => Err(error),
            None => return usage(),
        },
        [RENDER, _] => safe_copy::render(arguments[1].as_ref(), DPI),
        [RENDER_FOR_PRINT, _] => safe_copy::render(arguments[1].as_ref(), PRINT_DPI),
        [WRITE, _] => match safe_copy::write(arguments[1].as_ref()) {
            Ok(outcome) => return (outcome as u8).into(),
            Err(error) => Err(error),
        },
        [descriptors::CARRY, number, mode] => exec::descriptors::carry(number, mode),
        [descriptors::WITH, ..] => return exec::descriptors::run_with(&arguments[1..]).into(),
        ["tokens"] => tokens::command(),
        ["serve", user] => serve_user(user),
        ["serve"] => serve_user(&env::var("SUDO_USER").unwrap_or("root".into())),
        [exec::SERVE] => serve::run(None),
        [exec::display::ANNOUNCE] => exec::display::announce(),
        _ => return usage(),
    };
    outcome.inspect_err(report_error).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve_user(name: &str) -> io::Result<()> {
    serve::run(Some(Account::named(name)?))
}

fn usage() -> ExitCode {
    let _ = writeln!(io::stderr(), "{USAGE}");
    ExitCode::from(2)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn report_error(error: &io::Error) {
    let _ = writeln!(io::stderr(), "lacuna-agent: {error}");
}

/// Runs a part of the agent on a thread of its own. The rest goes on if it fails.
fn start(part: impl FnOnce() -> io::Result<()> + Send + 'static) {
    let started = std::thread::Builder::new().spawn(|| part().inspect_err(report_error));
    let _ = started.inspect_err(report_error);
}

/// A failure is ignored, since the module may be built into the kernel.
fn modprobe(module: &str) {
    let _ = Command::new("modprobe").args(["-q", module]).stdin(Stdio::null()).status();
}

/// For `map_err`: says what was being done.
fn during<E: Into<io::Error>>(step: impl std::fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{step}: {error}"))
    }
}
