//! The descriptors that the guest's serial console gets.

use lacuna_protocol::Descriptor;
use rustix::fs::OFlags;

use crate::plan::Console;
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
