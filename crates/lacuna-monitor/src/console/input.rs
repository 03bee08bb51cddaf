//! The console's input, on its way to the guest.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::Errno;
use zeroize::Zeroizing;

/// Ctrl-]. Twice in a row, it ends the session.
const ESCAPE: u8 = 0x1d;
const CHUNK: usize = 1024;

pub fn cannot_read(error: Errno) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read standard input: {error}"))
}

/// Reads the console's input, and watches it for the escape.
pub struct ConsoleInput {
    /// `None` after the end of input, which does not end the session.
    file: Option<Arc<File>>,
    is_terminal: bool,
    escape_pending: bool,
}

impl ConsoleInput {
    pub fn new(file: Arc<File>, is_terminal: bool) -> Self {
        Self { file: Some(file), is_terminal, escape_pending: false }
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// A pipe waits while the guest has no room. A terminal is always read, at the cost of what does
    /// not fit, so that the escape works when the guest hangs.
    fn wanted(&self, room: usize) -> usize {
        if self.is_terminal { CHUNK } else { room.saturating_sub(1).min(CHUNK) }
    }

    /// What to wait for, when the guest has `room` for more bytes.
    pub fn source(&self, room: usize) -> Option<BorrowedFd<'_>> {
        self.file.as_deref().filter(|_| self.wanted(room) > 0).map(File::as_fd)
    }

    /// Reads once, and passes on what is for the guest. Returns whether the user typed the escape.
    pub fn read(&mut self, room: usize, deliver: impl FnOnce(&[u8])) -> io::Result<bool> {
        let Some(file) = self.file.as_deref() else { return Ok(false) };
        // An escape that was held back goes first.
        let mut buffer = Zeroizing::new([ESCAPE; 1 + CHUNK]);
        let held = usize::from(self.escape_pending);
        let count = match rustix::io::read(file, &mut buffer[held..][..self.wanted(room)]) {
            Err(Errno::INTR | Errno::AGAIN) => return Ok(false),
            // It has hung up.
            Err(Errno::IO) if self.is_terminal => 0,
            result => result.map_err(cannot_read)?,
        };
        if count == 0 {
            self.file = None;
        }
        let bytes = &buffer[..held + count];
        if bytes.windows(2).any(|pair| pair == [ESCAPE; 2]) {
            return Ok(true);
        }
        self.escape_pending = count > 0 && bytes.ends_with(&[ESCAPE]);
        let for_guest = &bytes[..bytes.len() - usize::from(self.escape_pending)];
        if !for_guest.is_empty() {
            deliver(for_guest);
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;

    use super::*;

    /// What the guest gets when the pieces are typed one after another, or `None` for an escape.
    fn typing(pieces: &[&[u8]]) -> Option<Vec<u8>> {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let file = Arc::new(File::from(OwnedFd::from(reader)));
        let (mut input, mut delivered) = (ConsoleInput::new(file.clone(), false), Vec::new());
        for piece in pieces {
            writer.write_all(piece).unwrap();
            if input.read(100, |bytes| delivered.extend(bytes)).unwrap() {
                return None;
            }
        }
        drop(writer);
        input.read(100, |bytes| delivered.extend(bytes)).unwrap();
        assert!(input.source(100).is_none());
        Some(delivered)
    }

    #[test]
    fn two_escapes_end_the_session_together_or_apart() {
        assert_eq!(typing(&[b"ls\x1d\x1d"]), None);
        assert_eq!(typing(&[b"ls\x1d", b"\x1d"]), None);
    }

    #[test]
    fn one_escape_reaches_the_guest() {
        assert_eq!(typing(&[b"\x1d", b"a\x1d", b"b\x1d"]).unwrap(), b"\x1da\x1db\x1d");
    }

    #[test]
    fn a_read_error_is_not_the_end_of_input() {
        let error = ConsoleInput::new(File::open("/").unwrap().into(), false).read(100, |_| {});
        assert!(error.unwrap_err().to_string().starts_with("cannot read standard input: Is a dir"));
    }

    #[test]
    fn only_a_terminal_is_read_while_the_guest_has_no_room() {
        let file = Arc::new(File::open("/dev/null").unwrap());
        assert!(ConsoleInput::new(file.clone(), true).source(0).is_some());
        assert!(ConsoleInput::new(file.clone(), false).source(0).is_none());
    }
}
