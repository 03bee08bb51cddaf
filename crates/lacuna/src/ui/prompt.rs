//! Lacuna's own questions on the terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;

use anyhow::{Result, ensure};
use lacuna_base::text::harmless;
use lacuna_base::wait::{PollFlags, Sources, is_ready};
use lacuna_protocol::Descriptor;
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr,
    tcsetattr,
};

use super::terminal::{self, is_in_foreground};

const CTRL_C: u8 = 3;

#[derive(PartialEq, Eq)]
pub enum Echo {
    On,
    Off,
}

/// Dropping it gives the terminal its earlier settings.
pub struct Prompt<'a> {
    pub terminal: File,
    earlier: Termios,
    /// A socket to whoever wants the answer. If it closes, the question is given up.
    asker: BorrowedFd<'a>,
}

impl<'a> Prompt<'a> {
    pub fn open(asker: BorrowedFd<'a>, echo: Echo) -> Result<Self> {
        let terminal = terminal::open()?;
        ensure!(is_in_foreground(&terminal), "the terminal is another job's");
        let earlier = tcgetattr(&terminal)?;
        let mut lines = earlier.clone();
        lines.input_modes |= InputModes::ICRNL;
        lines.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        lines.local_modes |= LocalModes::ICANON;
        lines.local_modes.set(LocalModes::ECHO | LocalModes::ECHOE, echo == Echo::On);
        // Ctrl-C is a no, and does not end the session.
        lines.local_modes -= LocalModes::ISIG;
        lines.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        tcsetattr(&terminal, OptionalActions::Flush, &lines)?;
        Ok(Self { terminal, earlier, asker })
    }

    pub fn say(&self, text: &str, end: &str) -> io::Result<()> {
        write!(&self.terminal, "lacuna: {}{end}", harmless(text))
    }

    /// `None` for Ctrl-C and Ctrl-D.
    fn read_line(&self) -> io::Result<Option<String>> {
        let mut line = [0; 4096];
        let count = (&self.terminal).read(&mut line)?;
        Ok(line[..count].strip_suffix(b"\n").map(|it| String::from_utf8_lossy(it).trim().into()))
    }

    /// Returns whether a line has been typed.
    fn await_line(&self, question: &str) -> io::Result<bool> {
        self.say(question, " ")?;
        let sources = Sources::new().readable("terminal", &self.terminal);
        Ok(!sources.with("asker", &self.asker, PollFlags::RDHUP).wait(None)?.has("asker"))
    }

    pub fn ask(&self, question: &str) -> Result<Option<String>> {
        let typed = if self.await_line(question)? { self.read_line()? } else { None };
        if typed.is_none() {
            writeln!(&self.terminal)?;
        }
        Ok(typed)
    }

    /// Leaves the answer on the terminal, for another process to read without waiting.
    pub fn ask_for_another(&self, question: &str) -> Result<Descriptor> {
        self.await_line(question)?;
        writeln!(&self.terminal)?;
        Ok(terminal::open_for_another()?)
    }

    /// Whether the user has pressed Ctrl-C while no question was open. Any other line is dropped.
    pub fn is_interrupted(&self) -> bool {
        is_ready(&self.terminal, PollFlags::IN) && !matches!(self.read_line(), Ok(Some(_)))
    }

    pub fn choose(&self, question: &str) -> Result<String> {
        Ok(self.ask(question)?.unwrap_or_default().to_lowercase())
    }
}

impl Drop for Prompt<'_> {
    fn drop(&mut self) {
        let _ = tcsetattr(&self.terminal, OptionalActions::Now, &self.earlier);
    }
}
