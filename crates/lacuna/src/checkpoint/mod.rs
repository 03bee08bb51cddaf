//! Checkpoints: saved machines that sessions start from. They are public, like images.

mod create;
mod draft;
pub mod emulated;
mod facts;
mod list;
mod origin;
mod store;

use anyhow::{Result, ensure};

pub use self::facts::Facts;
use self::facts::Kind;
pub use self::origin::{Layers, Origin};
pub use self::store::{Name, Store};
use crate::options::{CheckpointCommand, RunOptions};

pub fn run(command: CheckpointCommand) -> Result<u8> {
    match command {
        CheckpointCommand::Create(options) => return create::run(*options),
        CheckpointCommand::List { json } => list::run(json)?,
        CheckpointCommand::Delete { name } => Store::of_user()?.delete(&name)?,
    }
    Ok(0)
}

/// For a machine that can be saved, or that was.
pub fn check_self_contained(options: &RunOptions) -> Result<()> {
    ensure!(
        options.share.is_empty() && options.session.hardware.is_empty(),
        "--share, --usb, --vfio and --input usb cannot go with a checkpoint or a primary: the host's files and devices are not saved"
    );
    Ok(())
}
