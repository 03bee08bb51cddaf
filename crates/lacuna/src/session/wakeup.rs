//! What the warden's loop must act on.

use anyhow::{Result, bail};
use lacuna_protocol::{DesktopStream, ProcessEnding};

pub enum Wakeup {
    /// The monitor has sent something, or has died.
    Monitor,
    /// The USB keyboard is to change sides.
    Switch,
    /// A USB device may have come.
    Plugged,
    /// A desktop process has replaced a dead one, and this stream leads to it.
    NewDesktop(DesktopStream),
    /// The session is to end, with this exit status or this error.
    End(Result<u8>),
}

/// For a process that has said why it ends.
pub fn exit_status(ending: ProcessEnding) -> Result<u8> {
    match ending {
        ProcessEnding::PoweredOff | ProcessEnding::Stopped => Ok(0),
        ProcessEnding::Signal(number) => Ok(number.saturating_add(128)),
        ProcessEnding::Failed(cause) => bail!(cause),
    }
}
