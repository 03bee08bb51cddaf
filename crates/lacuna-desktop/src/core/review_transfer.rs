//! The parts of a review that wait for the guest or the disk, and so run apart from the window's thread.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use lacuna_files::review::{Copied, GuestContents, Review, SaveReport};
use lacuna_protocol::agent_service::AgentSocket;

const PROGRESS_PACE: Duration = Duration::from_millis(250);

pub enum ReviewTransfer {
    Save(Vec<usize>),
    Copy { chosen: Vec<usize>, path: PathBuf, may_replace: bool },
    Diff(usize),
}

pub enum TransferOutcome {
    Saved(SaveReport),
    Copied(Copied),
    Diff(usize, Vec<String>),
    Failed(io::Error),
}

impl ReviewTransfer {
    pub fn run(
        self,
        review: &mut Review,
        agent_socket: &AgentSocket,
        show_progress: &dyn Fn(usize, usize),
        is_stopped: &dyn Fn() -> bool,
    ) -> TransferOutcome {
        let contents = GuestContents::new(agent_socket, is_stopped);
        let contents = &mut contents.with_progress(PROGRESS_PACE, show_progress);
        let outcome = match self {
            Self::Save(chosen) => Ok(TransferOutcome::Saved(review.save(&chosen, contents))),
            Self::Copy { chosen, path, may_replace } => review
                .save_copy(&chosen, (&path, may_replace), contents)
                .map(TransferOutcome::Copied),
            Self::Diff(index) => {
                review.diff(index, contents).map(|lines| TransferOutcome::Diff(index, lines))
            }
        };
        outcome.unwrap_or_else(TransferOutcome::Failed)
    }
}

impl TransferOutcome {
    /// What the user is to hear even if the dialog closes.
    pub fn surprises(&self) -> Vec<String> {
        match self {
            Self::Saved(report) | Self::Copied(Copied::Tried(_, report)) => report.surprises(),
            _ => Vec::new(),
        }
    }
}
