//! A window with some lines of Lacuna's and some buttons, outside any session.

use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Result, bail};
use lacuna_protocol::{Descriptor, DesktopCommand, Ending, ProcessEvent, Sheet};

use super::child_process::ChildProcess;

/// Dropping it closes the window.
pub struct SheetWindow(ChildProcess<DesktopCommand>);

impl SheetWindow {
    pub fn open(sheet: Sheet) -> Result<Self> {
        Self::start(&DesktopCommand::Show(sheet))
    }

    /// The second button writes what was typed into the pipe, as a line.
    pub fn with_passphrase(sheet: Sheet, pipe: PipeWriter) -> Result<Self> {
        Self::start(&DesktopCommand::AskPassphrase(sheet, Descriptor::new(pipe)))
    }

    fn start(order: &DesktopCommand) -> Result<Self> {
        let child = super::desktop::start()?;
        child.link.send(order)?;
        Ok(Self(child))
    }

    /// If the window is gone, [`SheetWindow::choice`] says so.
    pub fn show(&self, sheet: Sheet) {
        let _ = self.0.link.send(&DesktopCommand::Show(sheet));
    }

    /// Waits for a button. Closing the window counts as the first.
    pub fn choice(&self) -> Result<usize> {
        match self.0.link.receive()? {
            Some(ProcessEvent::Chosen(button)) => Ok(button),
            Some(ProcessEvent::Ended(Ending::Failed(cause))) => bail!(cause),
            _ => Ok(0),
        }
    }
}

/// Readable once there is a choice.
impl AsFd for SheetWindow {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.link.as_fd()
    }
}
