//! A window with some lines of Lacuna's and some buttons, outside any session.

use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Result, bail};
use lacuna_protocol::{Descriptor, DesktopCommand, MessageBox, ProcessEnding, ProcessEvent};

use super::child_process::ChildProcess;
use super::desktop;

/// Dropping it closes the window.
pub struct MessageBoxWindow(ChildProcess<DesktopCommand>);

impl MessageBoxWindow {
    pub fn open(message_box: MessageBox) -> Result<Self> {
        Self::start(&DesktopCommand::Show(message_box))
    }

    /// The second button writes what was typed into the pipe, as a line.
    pub fn with_passphrase(message_box: MessageBox, pipe: PipeWriter) -> Result<Self> {
        Self::start(&DesktopCommand::AskPassphrase(message_box, Descriptor::new(pipe)))
    }

    fn start(command: &DesktopCommand) -> Result<Self> {
        let child = desktop::start(desktop::window_needs())?;
        child.link.send(command)?;
        Ok(Self(child))
    }

    /// If the window is gone, [`MessageBoxWindow::choice`] says so.
    pub fn show(&self, message_box: MessageBox) {
        let _ = self.0.link.send(&DesktopCommand::Show(message_box));
    }

    /// Waits for a button. Closing the window counts as the first.
    pub fn choice(&self) -> Result<usize> {
        match self.0.link.receive()? {
            Some(ProcessEvent::Chosen(button)) => Ok(button),
            Some(ProcessEvent::Ended(ProcessEnding::Failed(cause))) => bail!(cause),
            _ => Ok(0),
        }
    }
}

/// Readable once there is a choice.
impl AsFd for MessageBoxWindow {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.link.as_fd()
    }
}
