//! What the user is told of a wrong command line. It quotes their arguments, and a shell's pattern can
//! put any file's name there.

use std::io::{self, Write};

use clap::Error;
use clap::error::{ContextKind, ContextValue};
use lacuna_base::text::{harmless, is_obeyed};

use crate::ui::message::say;

const STATUS: i32 = 2;

/// Spells out the controls in the quoted arguments, so that a line's end in one is not the message's own.
pub fn spell_out(mut error: Error) -> Error {
    let quoted = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) if text.contains(is_obeyed) => Some((kind, harmless(text))),
        _ => None,
    });
    for (kind, text) in quoted.collect::<Vec<_>>() {
        error.insert(kind, ContextValue::String(text));
        // Its tips quote the argument again.
        error.remove(ContextKind::Suggested);
    }
    error
}

/// Prints the error without colours, since their escape sequences could not be told from an argument's.
pub fn exit(error: &Error) -> ! {
    // Help or the version.
    if !error.use_stderr() {
        let failure = error.print().err().filter(|it| it.kind() != io::ErrorKind::BrokenPipe);
        failure.iter().for_each(|it| say(&format!("cannot write standard output: {it}")));
        std::process::exit(failure.is_some().into());
    }
    let text: String = error.to_string().lines().map(|line| harmless(line) + "\n").collect();
    let _nowhere_to_tell = io::stderr().write_all(text.as_bytes());
    std::process::exit(STATUS)
}

/// What is wrong with a command line, in one line.
pub fn complaint(error: &Error) -> String {
    let text = error.to_string();
    let first = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    first.split_whitespace().collect::<Vec<_>>().join(" ")
}
