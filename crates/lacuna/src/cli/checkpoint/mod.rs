//! Checkpoints: saved machines that sessions start from. They are public, like images.

pub mod create;
mod list;

use anyhow::{Result, ensure};

use super::options::{CheckpointCommand, RunOptions};
pub use crate::host::store::{Name, Store};
pub use crate::plan::checkpoint_facts::Facts;
pub use crate::plan::checkpoint_facts::Kind;
pub use crate::runner::origin::{Layers, Origin};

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
