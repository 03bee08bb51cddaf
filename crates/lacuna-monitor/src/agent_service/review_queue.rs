//! Collects the agent's lists of changes, and puts them to the user one at a time.

use std::time::Instant;

use lacuna_protocol::guest::{Change, ChangeList, ReviewReason, ReviewVerdict};

use super::pacing::RefusalPeriod;

pub struct PendingReview {
    pub changes: Vec<Change>,
    /// How many of them the user has not saved.
    pub unsaved: usize,
    pub reason: ReviewReason,
    /// The epoch of the agent that waits for the answer.
    pub epoch: u64,
}

#[derive(Default)]
pub struct ReviewQueue {
    pub arriving: ChangeList,
    waiting: Option<PendingReview>,
    open: Option<PendingReview>,
    refusal: RefusalPeriod,
    /// A guest that says it is powering off may ask in spite of a no to all. It could be lying, so it may do that
    /// once.
    has_used_exception: bool,
}

impl ReviewQueue {
    /// Queues the list, or gives it back if the user is not to see it.
    pub fn handle(&mut self, list: PendingReview, now: Instant) -> Option<PendingReview> {
        if self.waiting.is_some() || self.open(list.epoch).is_some() {
            return Some(list);
        }
        if self.refusal.holds(now)
            && (list.reason != ReviewReason::End
                || std::mem::replace(&mut self.has_used_exception, true))
        {
            return Some(list);
        }
        self.waiting = Some(list);
        None
    }

    pub fn has_question(&self) -> bool {
        self.waiting.is_some() && self.open.is_none()
    }

    pub fn next_question(&mut self) -> Option<&PendingReview> {
        self.has_question().then_some(())?;
        self.open = self.waiting.take();
        self.open.as_ref()
    }

    /// The list that the user has, whichever agent made it.
    pub fn asked(&self) -> Option<&PendingReview> {
        self.open.as_ref()
    }

    /// The list that the user has, if this epoch's agent made it.
    pub fn open(&self, epoch: u64) -> Option<&PendingReview> {
        self.open.as_ref().filter(|list| list.epoch == epoch)
    }

    /// Returns the list that is answered.
    pub fn answer(&mut self, verdict: ReviewVerdict, now: Instant) -> Option<PendingReview> {
        self.refusal = RefusalPeriod::after(verdict == ReviewVerdict::DeclinedAll, now);
        self.open.take()
    }

    pub fn note_unsaved(&mut self, count: usize) {
        self.open.iter_mut().for_each(|list| list.unsaved = count);
    }

    /// How many changes are neither saved nor answered yet.
    pub fn unanswered(&self) -> usize {
        self.waiting.iter().chain(&self.open).map(|list| list.unsaved).sum()
    }

    /// Forgets what the user has not seen yet, when the agent that listed it has gone.
    pub fn drop_waiting(&mut self) {
        (self.arriving, self.waiting) = Default::default();
    }

    /// Lifts a no to all. The session is ending, so the changes that follow would be lost for good.
    pub fn end_refusal(&mut self) {
        self.refusal = RefusalPeriod::default();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn list(reason: ReviewReason, epoch: u64) -> PendingReview {
        PendingReview { changes: vec![Change::new_file("a".into(), 1)], unsaved: 1, reason, epoch }
    }

    /// Returns whether the user got it.
    fn ask(review_queue: &mut ReviewQueue, list: PendingReview, now: Instant) -> bool {
        review_queue.handle(list, now).is_none() && review_queue.next_question().is_some()
    }

    #[test]
    fn a_no_to_all_refuses_lists_for_a_minute_but_for_one_at_the_end() {
        let (mut review_queue, start) = (ReviewQueue::default(), Instant::now());
        let (at, offer) =
            (|seconds| start + Duration::from_secs(seconds), || list(ReviewReason::Offer, 1));
        assert!(
            ask(&mut review_queue, offer(), at(0)) && review_queue.handle(offer(), at(0)).is_some()
        );
        review_queue.answer(ReviewVerdict::Declined, at(5));
        assert!(ask(&mut review_queue, offer(), at(5)));
        review_queue.answer(ReviewVerdict::DeclinedAll, at(10));
        assert!(
            !ask(&mut review_queue, offer(), at(10))
                && ask(&mut review_queue, list(ReviewReason::End, 1), at(10))
        );
        review_queue.answer(ReviewVerdict::DeclinedAll, at(10));
        assert!(
            !ask(&mut review_queue, list(ReviewReason::End, 1), at(69))
                && ask(&mut review_queue, offer(), at(70))
        );
    }

    #[test]
    fn an_agent_that_starts_again_gets_neither_a_second_question_nor_the_old_answer() {
        let (mut review_queue, now) = (ReviewQueue::default(), Instant::now());
        assert_eq!(
            [1, 2].map(|epoch| ask(&mut review_queue, list(ReviewReason::Offer, epoch), now)),
            [true, false]
        );
        assert!(review_queue.open(2).is_none());
        assert_eq!(review_queue.answer(ReviewVerdict::Saved, now).map(|list| list.epoch), Some(1));
    }
}
