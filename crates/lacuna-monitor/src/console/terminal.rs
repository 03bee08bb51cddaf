//! Puts the user's terminal into raw mode, and restores it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

/// The console's input, and its settings if it is a terminal. Dropping it ends raw mode, whoever set
/// that: the warden and the monitor each hold one, in case the other dies.
pub struct SavedTerminal {
    file: Arc<File>,
    settings: Option<Termios>,
}

impl SavedTerminal {
    pub fn of(file: Arc<File>) -> Self {
        Self { settings: tcgetattr(&file).ok(), file }
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub fn is_terminal(&self) -> bool {
        self.settings.is_some()
    }

    /// Stops a background job until the shell brings it to the foreground.
    pub fn wait_for_foreground(&self) -> io::Result<()> {
        if self.is_terminal() {
            rustix::termios::tcdrain(&self.file)?;
        }
        Ok(())
    }

    fn raw(&self) -> Option<Termios> {
        let mut raw = self.settings.clone()?;
        raw.make_raw();
        Some(raw)
    }

    pub fn make_raw(&self) -> io::Result<()> {
        self.raw().map_or(Ok(()), |raw| Ok(tcsetattr(&self.file, OptionalActions::Now, &raw)?))
    }

    pub fn restore(&self) {
        // After the warden's death, the shell may already have set modes of its own.
        if let (Some(saved), Some(raw), Ok(now)) =
            (&self.settings, self.raw(), tcgetattr(&self.file))
            && (now.local_modes, now.output_modes) == (raw.local_modes, raw.output_modes)
        {
            let _ = tcsetattr(&self.file, OptionalActions::Now, saved);
        }
    }
}

impl Drop for SavedTerminal {
    fn drop(&mut self) {
        self.restore();
    }
}

/// Switches off what firmware and full-screen programs leave on when a session ends under them.
pub fn undo_guest_modes(mut output: impl Write + AsFd) {
    const DEFAULTS: &str = concat!(
        "\x1b[?1047l",                       // the main screen
        "\x1b7\x1b[r\x1b8",                  // scrolling of all of it
        "\x1b[0m\x0f\x1b(B",                 // plain characters
        "\x1b[?7h\x1b[?25h",                 // wrapping, and a cursor
        "\x1b[?1l\x1b>\x1b[?2004l",          // ordinary keys and pastes
        "\x1b[?1000l\x1b[?1002l\x1b[?1003l", // no mouse reports
        "\r\n",                              // and a line of its own for the shell's prompt
    );
    if output.as_fd().is_terminal() {
        let _ = output.write_all(DEFAULTS.as_bytes()).and_then(|()| output.flush());
    }
}
