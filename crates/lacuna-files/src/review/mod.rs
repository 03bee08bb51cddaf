//! One review of what a session has changed: where each change would go on the host, and the saving of those
//! that the user chooses. The list is hostile, so the host works out for itself what each change would do.

pub mod broker;
mod contents;
mod copy;
mod destinations;
mod diff;
mod folders;
mod item;
mod names;
mod new_file;
mod permissions;
mod plan;
mod rows;
mod runs_later;
mod save;
mod sealed_stream;
mod window_limits;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use lacuna_protocol::agent_service::{AgentSocket, MemfdPayload, ServiceRequest};
use lacuna_protocol::guest::{Change, ReviewReason, ReviewVerdict};
use serde::{Deserialize, Serialize};

pub use self::contents::{ContentSource, GuestContents};
pub use self::copy::Copied;
pub use self::destinations::{Destinations, ImportedOriginal, SaveRules};
use self::folders::Folders;
pub use self::item::{ItemState, ReviewItem};
pub use self::names::{resolve, shown_path, typed_path};
pub use self::new_file::{NewFile, TEMPORARY_PREFIX};
pub use self::rows::ItemGroup;
pub use self::save::SaveReport;

pub struct Review {
    destinations: Arc<Destinations>,
    rules: SaveRules,
    folders: Folders,
    pub reason: ReviewReason,
    /// The items of one folder lie together.
    pub items: Vec<ReviewItem>,
    /// Whether an opened document, or a file of the same name as an offered one, gives way to the new file.
    pub replaces: bool,
    /// What the user last typed for a copy of many changes, and the folder that it went into.
    last_copy: Option<(PathBuf, PathBuf)>,
    /// The places for copies come from the desktop process.
    is_for_window: bool,
}

/// What becomes of the changes that are not saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnsavedChanges {
    Declined,
    /// The user wants no more offers for a while, either.
    DeclinedAll,
    /// Nobody has said no, so the next review has them.
    PutOff,
}

impl Review {
    pub fn new(
        destinations: Arc<Destinations>,
        changes: Vec<Change>,
        reason: ReviewReason,
    ) -> io::Result<Self> {
        let (rules, originals) = destinations.read()?;
        let mut folders = Folders::new(&rules.hidden);
        let items = plan::plan(changes, reason, &destinations, &rules, &originals, &mut folders);
        Ok(Self {
            destinations,
            rules,
            folders,
            reason,
            items,
            replaces: false,
            last_copy: None,
            is_for_window: false,
        })
    }

    /// The indices of the items that can still be saved.
    pub fn unsaved(&self) -> Vec<usize> {
        (0..self.items.len()).filter(|index| self.items[*index].is_unsaved()).collect()
    }

    /// Stale items count too, though this review can no longer save them.
    fn count_not_saved(&self) -> usize {
        self.items.iter().filter(|item| item.state != ItemState::Saved).count()
    }

    /// Whether [`Review::replaces`] makes a difference.
    pub fn has_originals(&self) -> bool {
        self.items.iter().any(|it| it.is_unsaved() && it.keeps_both(false) && !it.keeps_both(true))
    }

    /// Ends the review, and tells the guest's agent, which is waiting for the verdict.
    pub fn conclude(&self, agent_socket: &AgentSocket, rest: UnsavedChanges) -> io::Result<()> {
        // Leaving a change out of an early save is no decision to lose it.
        let rest =
            if self.reason == ReviewReason::Requested { UnsavedChanges::PutOff } else { rest };
        let has_stale = self.items.iter().any(|it| it.state == ItemState::Stale);
        let unsaved: Vec<_> =
            self.items.iter().filter(|it| it.is_unsaved()).map(|it| it.index).collect();
        let verdict = match rest {
            UnsavedChanges::DeclinedAll => ReviewVerdict::DeclinedAll,
            // After this verdict the agent looks again, and finds what a stale file has become.
            _ if has_stale && matches!(self.reason, ReviewReason::Save | ReviewReason::End) => {
                ReviewVerdict::Saved
            }
            _ if has_stale || !unsaved.is_empty() => ReviewVerdict::Declined,
            _ => ReviewVerdict::Saved,
        };
        answer(
            agent_socket,
            verdict,
            if rest == UnsavedChanges::PutOff { unsaved } else { Vec::new() },
        )
    }
}

fn answer(
    agent_socket: &AgentSocket,
    verdict: ReviewVerdict,
    undecided: Vec<u32>,
) -> io::Result<()> {
    let undecided = MemfdPayload::pack(&undecided)?;
    agent_socket.ask(&ServiceRequest::Answer { verdict, undecided })?.wait()
}

/// Answers a list that could not be put to the user.
pub fn leave_unasked(agent_socket: &AgentSocket) -> io::Result<()> {
    answer(agent_socket, ReviewVerdict::Unasked, Vec::new())
}
