//! Lends the standard streams to the guest's serial console.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::Result;
use lacuna_monitor::console::{SavedTerminal, undo_guest_modes};
use lacuna_protocol::Descriptor;
use rustix::fs::OFlags;

use crate::plan::peripherals::Console;
use crate::ui::terminal::{nowhere, own_copy};

/// The console's input and its output.
pub fn streams(console: Console) -> std::io::Result<(Descriptor, Descriptor)> {
    let nothing = || nowhere().map(Descriptor::new);
    Ok(match console {
        Console::None => (nothing()?, nothing()?),
        Console::Errors => (nothing()?, Descriptor::copy_of(std::io::stderr())?),
        Console::Streams => {
            (own_copy(std::io::stdin(), OFlags::RDONLY)?, Descriptor::copy_of(std::io::stdout())?)
        }
    })
}

/// Runs a session, and puts the terminal back however it ends.
pub fn at_console(console: Console, session: impl FnOnce() -> Result<u8>) -> Result<u8> {
    if console != Console::Streams {
        return session();
    }
    let terminal =
        SavedTerminal::of(File::from(std::io::stdin().as_fd().try_clone_to_owned()?).into());
    terminal.wait_for_foreground()?;
    let outcome = session();
    drop(terminal);
    undo_guest_modes(std::io::stdout());
    outcome
}
