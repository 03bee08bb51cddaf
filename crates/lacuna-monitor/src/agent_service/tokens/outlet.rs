//! Tells the terminal, or standard error, of each use.

use std::fs::File;
use std::io::IsTerminal;

use lacuna_protocol::token::KeyUsage;
use rustix::event::{PollFd, PollFlags};

use crate::agent_service::job::write_what_fits;

/// Plain, visible letters, whatever the guest has set, and the bell.
const ATTENTION: &str = "\x1b[0m\x0f\x1b(B\x1b[?7h\x07";

pub struct Outlet {
    file: File,
    is_terminal: bool,
    /// What is left of the last line.
    unwritten: Vec<u8>,
}

impl Outlet {
    pub fn new(file: File) -> Self {
        Self { is_terminal: file.is_terminal(), file, unwritten: Vec::new() }
    }

    /// What would let [`Outlet::flush`] go on.
    pub fn awaited(&self) -> Option<PollFd<'_>> {
        (!self.unwritten.is_empty()).then(|| PollFd::new(&self.file, PollFlags::OUT))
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
