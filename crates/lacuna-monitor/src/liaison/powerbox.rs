//! Puts the guest's offers to the user: one at a time.

use std::time::Instant;

use lacuna_protocol::guest::Verdict;
use lacuna_protocol::liaison::Offer;

use super::pacing::Silence;

#[derive(Default)]
pub struct Powerbox {
    waiting: Option<Offer>,
    /// The offered size, and the epoch of the agent that waits for the answer.
    open: Option<(u64, u64)>,
    silence: Silence,
}

impl Powerbox {
    /// Returns the verdict, if it needs no user.
    pub fn hear(&mut self, offer: Offer, epoch: u64, now: Instant) -> Option<Verdict> {
        let is_out_of_turn = self.waiting.is_some() || self.size_on_offer(epoch).is_some();
        if is_out_of_turn || self.silence.holds(now) {
            return Some(Verdict::Unasked);
        }
        self.waiting = Some(offer);
        None
    }

    pub fn has_question(&self) -> bool {
        self.waiting.is_some() && self.open.is_none()
    }

    pub fn next_question(&mut self, epoch: u64) -> Option<Offer> {
        self.has_question().then_some(())?;
        self.waiting.take().inspect(|offer| self.open = Some((offer.size, epoch)))
    }

    pub fn size_on_offer(&self, epoch: u64) -> Option<u64> {
        self.open.filter(|(_, asker)| *asker == epoch).map(|(size, _)| size)
    }

    /// Returns whether this epoch's agent waits for it.
    pub fn answer(&mut self, verdict: Verdict, epoch: u64, now: Instant) -> bool {
        self.silence = Silence::after(verdict == Verdict::DeclinedAll, now);
        self.open.take().is_some_and(|(_, asker)| asker == epoch)
    }

    /// The agent that made it has gone.
    pub fn drop_waiting(&mut self) {
        self.waiting = None;
    }

    /// The changed documents that follow would be lost for good.
    pub fn end_silence(&mut self) {
        self.silence = Silence::default();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_no_to_all_refuses_offers_for_a_minute() {
        let (mut powerbox, start) = (Powerbox::default(), Instant::now());
        let (at, offer) = (
            |seconds| start + Duration::from_secs(seconds),
            || Offer { name: Vec::new(), size: 1 },
        );
        assert!(powerbox.hear(offer(), 1, at(0)).is_none() && powerbox.next_question(1).is_some());
        assert_eq!(powerbox.hear(offer(), 1, at(0)), Some(Verdict::Unasked));
        assert!(powerbox.answer(Verdict::Declined, 1, at(5)));
        assert!(powerbox.hear(offer(), 1, at(5)).is_none() && powerbox.next_question(1).is_some());
        powerbox.answer(Verdict::DeclinedAll, 1, at(10));
        assert_eq!(
            [69, 70].map(|time| powerbox.hear(offer(), 2, at(time))),
            [Some(Verdict::Unasked), None]
        );
    }

    #[test]
    fn an_agent_that_starts_again_gets_neither_a_second_question_nor_the_old_answer() {
        let (mut powerbox, now) = (Powerbox::default(), Instant::now());
        for epoch in [1, 2] {
            assert!(powerbox.hear(Offer { name: Vec::new(), size: 1 }, epoch, now).is_none());
            assert_eq!(powerbox.next_question(epoch).is_some(), epoch == 1);
        }
        assert_eq!(
            (powerbox.size_on_offer(2), powerbox.answer(Verdict::Saved, 2, now)),
            (None, false)
        );
    }
}
