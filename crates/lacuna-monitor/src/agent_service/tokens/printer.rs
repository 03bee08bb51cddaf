//! Prints a line about each use of a key, on the terminal or on standard error.

use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd};

use lacuna_protocol::token::KeyUsage;

use crate::agent_service::job::write_what_fits;

/// Resets what the guest may have set to hide the line, and rings the bell.
const ATTENTION: &str = "\x1b[0m\x0f\x1b(B\x1b[?7h\x07";

pub struct UsePrinter {
    file: File,
    is_terminal: bool,
    /// What is left of the last line.
    unwritten: Vec<u8>,
}

impl UsePrinter {
    pub fn new(file: File) -> Self {
        Self { is_terminal: file.is_terminal(), file, unwritten: Vec::new() }
    }

    /// The file that must become writable for [`UsePrinter::flush`] to go on.
    pub fn awaited(&self) -> Option<BorrowedFd<'_>> {
        (!self.unwritten.is_empty()).then(|| self.file.as_fd())
    }

    pub fn begin(&mut self, number: u64, usage: &KeyUsage) {
        let (start, end) = if self.is_terminal { (ATTENTION, "\r\n") } else { ("", "\n") };
        self.unwritten = format!("{start}lacuna: key use {number}: {usage}{end}").into();
    }

    /// Returns whether the line is out, once that is known.
    pub fn flush(&mut self) -> Option<bool> {
        match write_what_fits(&self.file, &mut self.unwritten) {
            Ok(()) => self.unwritten.is_empty().then_some(true),
            Err(_) => {
                self.unwritten.clear();
                Some(false)
            }
        }
    }
}
