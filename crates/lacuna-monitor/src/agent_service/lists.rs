//! What becomes of the agent's lists of changes. If the last list is neither saved nor declined, the user is told.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Instant;

use lacuna_protocol::guest::{
    AgentCommand, Change, EXPORTS, IMPORTS, MAX_FETCH, ReviewReason, ReviewVerdict, StreamRequest,
    not_saved,
};

use super::agent::Agent;
use super::review_queue::PendingReview;

impl Agent {
    pub(super) fn receive_list(&mut self, changes: Vec<Change>, mut reason: ReviewReason) {
        // A list that the user has asked for has no "no to all", so the guest must not choose that kind itself.
        if reason == ReviewReason::Requested && !std::mem::take(&mut self.is_offer_requested) {
            reason = ReviewReason::Offer;
        }
        let list =
            PendingReview { unsaved: changes.len(), changes, reason, epoch: self.sockets.epoch };
        let is_save = reason == ReviewReason::Save;
        let can_ask = if is_save { self.expects_save } else { self.user.can_be_asked() };
        let refused =
            if can_ask { self.review_queue.handle(list, Instant::now()) } else { Some(list) };
        let Some(PendingReview { changes, .. }) = refused else { return };
        self.command(&AgentCommand::Verdict(ReviewVerdict::Unasked));
        match reason {
            ReviewReason::End if can_ask => self.tell_loss(changes.len(), ""),
            ReviewReason::End => self.tell_loss(
                changes.len(),
                ", since there is neither a window nor a terminal to ask on; with `exec` and `open`, --save PATH keeps the changes under PATH",
            ),
            ReviewReason::Offer if !can_ask => self.tell_once(
                "the session has offered a file, and there is neither a window nor a terminal to ask on",
            ),
            ReviewReason::Offer | ReviewReason::Requested | ReviewReason::Save => {}
        }
    }

    /// The first released agent offers one file at a time. Its path is relative to the home folder, even under
    /// `lacuna exec`, where that folder is the host's.
    pub(super) fn receive_single_offer(&mut self, name: Vec<u8>, size: u64) {
        let mut change = Change::new_file(OsStringExt::from_vec(name), size);
        let home =
            self.environment.iter().flat_map(|it| &it.environment).find(|(name, _)| name == "HOME");
        let is_exchanged =
            [IMPORTS, EXPORTS].iter().any(|it| Path::new(&change.path).starts_with(it));
        if let Some((_, home)) = home.filter(|_| self.has_main_ended && !is_exchanged) {
            change.path = Path::new(home).join(&change.path).into();
        }
        let reason = if self.has_main_ended { ReviewReason::End } else { ReviewReason::Offer };
        match change.is_too_long() {
            true => self.command(&AgentCommand::Verdict(ReviewVerdict::Unasked)),
            false => self.receive_list(vec![change], reason),
        }
    }

    /// Returns the request for these files of the open list, and the sum of their sizes.
    pub(super) fn fetch(&self, indices: Vec<u32>) -> io::Result<(StreamRequest, u64)> {
        let list =
            self.review_queue.open(self.sockets.epoch).filter(|_| indices.len() <= MAX_FETCH);
        let add =
            |sum: u64, index: &u32| sum.checked_add(list?.changes.get(*index as usize)?.size()?);
        let size = indices.iter().try_fold(0, add);
        let size = size.ok_or(io::Error::other("the session no longer offers it"))?;
        Ok((
            if self.can_review { StreamRequest::Fetch(indices) } else { StreamRequest::Export },
            size,
        ))
    }

    pub(super) fn answer(&mut self, verdict: ReviewVerdict, undecided: Vec<u32>) {
        let Some(list) = self.review_queue.answer(verdict, Instant::now()) else { return };
        self.user
            .has_answered(verdict == ReviewVerdict::Saved || list.reason == ReviewReason::Save);
        if list.reason == ReviewReason::End {
            let is_unasked = verdict == ReviewVerdict::Unasked;
            self.tell_loss(if is_unasked { list.unsaved } else { undecided.len() }, "");
        }
        if list.epoch == self.sockets.epoch {
            let first = usize::from(!self.can_review || undecided.is_empty());
            let both = [AgentCommand::Undecided(undecided), AgentCommand::Verdict(verdict)];
            self.commands_together(&both[first..]);
        }
    }

    pub(super) fn tell_loss(&mut self, changes: usize, reason: &str) {
        if changes > 0 {
            self.tell_counted(&(not_saved(changes) + reason));
        }
    }

    /// The guest chooses the number in such a message, and could otherwise fill the terminal with them.
    pub(super) fn tell_counted(&mut self, text: &str) {
        const MOST: u32 = 20;
        self.counted_notices += 1;
        if self.counted_notices <= MOST {
            self.user.tell(text);
        }
    }
}
