//! The parts of a review that wait for the guest or the disk, and so run apart from the window's thread.

use std::io;
use std::path::PathBuf;

use lacuna_files::review::broker::{BrokeredReview, TransferWatcher};
use lacuna_files::review::{Copied, SaveReport};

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
    pub fn run(self, review: &mut BrokeredReview, watcher: TransferWatcher) -> TransferOutcome {
        let outcome = match self {
            Self::Save(chosen) => review.save(chosen, watcher).map(TransferOutcome::Saved),
            Self::Copy { chosen, path, may_replace } => {
                review.save_copy(chosen, (path, may_replace), watcher).map(TransferOutcome::Copied)
            }
            Self::Diff(index) => {
                review.diff(index, watcher).map(|lines| TransferOutcome::Diff(index, lines))
            }
        };
        outcome.unwrap_or_else(TransferOutcome::Failed)
    }
}

impl TransferOutcome {
    fn report(&self) -> Option<&SaveReport> {
        match self {
            Self::Saved(report) | Self::Copied(Copied::Tried(_, report)) => Some(report),
            _ => None,
        }
    }

    pub fn saved(&self) -> usize {
        self.report().map_or(0, |report| report.saved)
    }

    /// What the user is to hear even if the dialog closes.
    pub fn surprises(&self) -> Vec<String> {
        self.report().map(SaveReport::surprises).unwrap_or_default()
    }
}
