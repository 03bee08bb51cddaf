//! `lacuna checkpoint`. Checkpoints are saved machines that sessions start from. They are public, like images.

mod create;
mod list;

use anyhow::Result;

use super::options::CheckpointCommand;
use crate::host::store::CheckpointStore;
use crate::runner::saved;

pub fn run(command: CheckpointCommand) -> Result<u8> {
    match command {
        CheckpointCommand::Create(options) => return create::run(&options),
        CheckpointCommand::List { json } => list::run(json)?,
        CheckpointCommand::Delete { name } => {
            let store = CheckpointStore::of_user()?;
            store.delete(&name)?;
            saved::tidy(&store);
        }
    }
    Ok(0)
}
