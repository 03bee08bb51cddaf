//! `lacuna-agent private`: the confidential shell.

use std::ffi::OsString;
use std::io::{self, Write};
use std::{env, thread};

use lacuna_base::frame;
use lacuna_guest::messages::{CHILD_SIGNALS, ExecEnvironment, MAX_COMMAND_FRAME};
use lacuna_guest::private::{ChildState, PrivateChild, PrivateReply, PrivateRequest};

use super::SOCKET;
use crate::local;

/// The status of a child that was running when the machine was saved.
const ENDED: u8 = 255;

/// Returns the exit status, or `None` for words that make no sense.
pub fn run(words: &[OsString]) -> Option<io::Result<u8>> {
    let number = |word: &OsString| word.to_str()?.parse().ok();
    let Some((verb, rest)) = words.split_first() else { return Some(shell()) };
    Some(match (verb.to_str()?, rest) {
        (verb @ ("run" | "start"), [first, ..]) => {
            start(&rest[usize::from(first == "--")..], verb == "run")
        }
        ("list", []) => ask(&PrivateRequest::List),
        ("wait", [child]) => ask(&PrivateRequest::Wait(number(child)?)),
        ("signal", [child, name @ ..]) if name.len() <= 1 => {
            let signal = signal(name.first().map_or(Some("TERM"), |it| it.to_str())?)?;
            ask(&PrivateRequest::Signal { child: number(child)?, signal })
        }
        _ => return None,
    })
}

fn signal(name: &str) -> Option<u8> {
    let name = name.trim_start_matches('-').to_uppercase();
    let is_meant = |(known, number): &(&str, u8)| {
        name.strip_prefix("SIG").unwrap_or(&name) == *known || name.parse() == Ok(*number)
    };
    CHILD_SIGNALS.into_iter().find(is_meant).map(|(_, number)| number)
}

/// Says where the shell opens and when it ends: its prompt looks like the primary's, and it may be on another
/// terminal.
fn shell() -> io::Result<u8> {
    let say = |text| writeln!(io::stderr(), "lacuna-agent: {text}");
    say("the private shell opens on the terminal that started `lacuna primary`, and nowhere else")?;
    let status = start(&[], true)?;
    say("the private shell has ended; this is the primary, which is NOT PRIVATE").map(|()| status)
}

fn start(arguments: &[OsString], takes_terminal: bool) -> io::Result<u8> {
    let folder = env::current_dir()?.into();
    let environment = env::vars_os().collect();
    let context = ExecEnvironment { folder, environment, ..ExecEnvironment::default() };
    ask(&PrivateRequest::Start { arguments: arguments.into(), context, takes_terminal })
}

fn ask(question: &PrivateRequest) -> io::Result<u8> {
    let agent = local::connect(SOCKET)?;
    frame::send(&agent, question)?;
    match (frame::receive(&agent, MAX_COMMAND_FRAME)?, question) {
        (PrivateReply::Started(child), PrivateRequest::Start { takes_terminal: true, .. }) => {
            ask(&PrivateRequest::Wait(child))
        }
        (PrivateReply::Started(child), _) => writeln!(io::stdout(), "{child}").map(|()| 0),
        // A script that called this goes on in the primary alone.
        (PrivateReply::InChild, _) => {
            let _ = writeln!(io::stderr(), "lacuna-agent: this is the private child");
            loop {
                thread::park();
            }
        }
        (PrivateReply::Listed(children), _) => children.iter().try_for_each(list).map(|()| 0),
        (PrivateReply::Done(ChildState::Running(_)), _) => Ok(0),
        (PrivateReply::Done(_), PrivateRequest::Signal { .. }) => {
            Err(io::Error::other("that child has ended"))
        }
        (PrivateReply::Done(ChildState::Exited(status)), _) => Ok(status),
        (PrivateReply::Done(ChildState::Ended), _) => Ok(ENDED),
        (PrivateReply::Refused(cause), _) => Err(io::Error::other(cause)),
    }
}

fn list((number, PrivateChild { state, arguments }): &(usize, PrivateChild)) -> io::Result<()> {
    let state = match state {
        ChildState::Running(_) => "running".into(),
        ChildState::Exited(status) => format!("exited {status}"),
        ChildState::Ended => "ended".into(),
    };
    let words: Vec<_> =
        arguments.iter().map(|it| it.to_string_lossy().escape_debug().to_string()).collect();
    let command = if words.is_empty() { "(a shell)".into() } else { words.join(" ") };
    writeln!(io::stdout(), "{number:<4}{state:<12}{command}")
}
