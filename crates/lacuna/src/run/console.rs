//! Lends the standard streams to the guest's serial console.

use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::AsFd;

use anyhow::Result;
use lacuna_monitor::console::{SavedTerminal, undo_guest_modes};
use lacuna_protocol::Descriptor;
use rustix::fs::{Mode, OFlags};

fn nowhere() -> std::io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// The console's input and its output.
pub fn streams(is_connected: bool) -> std::io::Result<(Descriptor, Descriptor)> {
    Ok(if is_connected {
        (input()?, Descriptor::copy_of(std::io::stdout())?)
    } else {
        (Descriptor::new(nowhere()?), Descriptor::new(nowhere()?))
    })
}

/// Another program can take a key between the monitor's poll and its read, as in `lacuna run | less`.
/// So a terminal is opened anew, where that is allowed, with a flag that the shell's copy must not get.
fn input() -> std::io::Result<Descriptor> {
    let input = std::io::stdin();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let reopen = || rustix::fs::open("/proc/self/fd/0", flags, Mode::empty()).ok();
    input
        .is_terminal()
        .then(reopen)
        .flatten()
        .map_or_else(|| Descriptor::copy_of(input), |own| Ok(Descriptor::new(own)))
}

/// Runs a session, and puts the terminal back however it ends.
pub fn at_console(
    is_connected: bool,
    session: impl FnOnce(&SavedTerminal) -> Result<u8>,
) -> Result<u8> {
    if !is_connected {
        return session(&SavedTerminal::of(nowhere()?));
    }
    let terminal = SavedTerminal::of(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    terminal.wait_for_foreground()?;
    let outcome = session(&terminal);
    drop(terminal);
    undo_guest_modes();
    outcome
}
