//! What the warden's loop must act on.

use anyhow::{Result, bail};
use lacuna_protocol::{Descriptor, Ending};

pub enum Wakeup {
    /// The monitor has sent something, or has died.
    Monitor,
    /// The USB keyboard is to change sides.
    Switch,
    /// A USB device may have come.
    Plugged,
    /// A desktop process has replaced a dead one, and this stream leads to it.
    NewDesktop(Descriptor),
    /// The session is to end, with this exit status or this error.
    End(Result<u8>),
}

/// For a process that has said why it ends.
pub fn exit_status(ending: Ending) -> Result<u8> {
    match ending {
        Ending::PoweredOff | Ending::Stopped => Ok(0),
        Ending::Signal(number) => Ok(number.saturating_add(128)),
        Ending::Failed(cause) => bail!(cause),
    }
}
