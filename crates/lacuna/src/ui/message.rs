//! Lacuna's messages, and its commands' output.

use std::io::{self, ErrorKind, IsTerminal, Write};

pub use lacuna_base::text::harmless;

use super::queue;

/// Some file systems report a full disk by writing nothing, and std then has only its own words for that. They are
/// replaced here, since an error can come from any process, as text.
fn plain(text: &str) -> String {
    harmless(&text.replace("failed to write whole buffer", "the disk is full"))
}

/// Tells the user something, in one line of standard error, or in a window.
pub fn say(text: &str) {
    if queue::is_in_window() {
        return queue::push(&plain(text));
    }
    let mut errors = io::stderr();
    // The terminal may be in raw mode.
    let end = if errors.is_terminal() { "\r\n" } else { "\n" };
    let _ = errors.write_all(format!("lacuna: {}{end}", plain(text)).as_bytes());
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

pub fn print_json(result: &impl serde::Serialize) -> io::Result<()> {
    print(&(serde_json::to_string_pretty(result)? + "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_takes_no_more_bytes_is_a_full_disk() {
        let error = [0; 1].as_mut_slice().write_all(b"ab").unwrap_err();
        assert_eq!(
            plain(&format!("cannot write it: {error}")),
            "cannot write it: the disk is full"
        );
    }
}
