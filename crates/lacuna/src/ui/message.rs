//! Lacuna's messages, and its commands' output.

use std::io::{self, ErrorKind, IsTerminal, Write};

pub use lacuna_base::text::harmless;

use super::queue;

/// Tells the user something, in one line of standard error, or in a window.
pub fn say(text: &str) {
    if queue::is_in_window() {
        return queue::push(&harmless(text));
    }
    queue::repeat(&harmless(text));
    let mut errors = io::stderr();
    // The terminal may be in raw mode.
    let end = if errors.is_terminal() { "\r\n" } else { "\n" };
    let _ = errors.write_all(format!("lacuna: {}{end}", harmless(text)).as_bytes());
}

/// Writes a command's result. A reader that has seen enough is no error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write standard output: {error}"))
        }),
    }
}

/// Lays out a paragraph for a terminal, with its further lines indented as far as `start` reaches.
pub fn wrapped(start: &str, prose: &str) -> String {
    const WIDTH: usize = 80;
    let indent = " ".repeat(start.len());
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(start)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&harmless(prose), options) + "\n"
}

pub fn print_json(result: &impl serde::Serialize) -> io::Result<()> {
    print(&(serde_json::to_string_pretty(result)? + "\n"))
}
