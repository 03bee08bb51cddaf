//! Finds how large a packet can cross the tunnel in both directions, also where the path drops larger ones without a
//! word. As in RFC 8899, it sends probes: echoes to the tunnel's own name server.

use std::time::{Duration, Instant};

use super::settings::LEAST_IPV6_MTU;

const ROUND: Duration = Duration::from_secs(1);
/// These rounds try only the configured size, so most tunnels see one probe. The others try every size.
const HOPEFUL_ROUNDS: u8 = 2;
const ROUNDS: u8 = 5;
const STEP: usize = 20;

pub struct MtuSearch {
    configured: u16,
    /// The largest probe that has come back.
    largest: Option<u16>,
    rounds: u8,
    next_round: Option<Instant>,
}

impl MtuSearch {
    pub fn new(configured: u16, can_probe: bool) -> Self {
        let rounds = if can_probe && configured > LEAST_IPV6_MTU { 0 } else { ROUNDS + 1 };
        Self { configured, largest: None, rounds, next_round: None }
    }

    fn is_over(&self) -> bool {
        self.rounds > ROUNDS || self.largest == Some(self.configured)
    }

    /// If no probe at all comes back, the server does not answer echoes, and that says nothing of the path.
    pub fn mtu(&self) -> u16 {
        self.largest.filter(|_| self.is_over()).unwrap_or(self.configured)
    }

    /// For TCP, whose far end keeps the size that a connection begins with.
    pub fn safe_mtu(&self) -> u16 {
        if self.is_over() { self.mtu() } else { self.largest.unwrap_or(LEAST_IPV6_MTU) }
    }

    /// The sizes to send now. It is called only while the peer answers.
    pub fn probes(&mut self, now: Instant) -> Vec<u16> {
        if self.is_over() || self.next_round.is_some_and(|it| now < it) {
            return Vec::new();
        }
        (self.rounds, self.next_round) = (self.rounds + 1, Some(now + ROUND));
        let smaller = (LEAST_IPV6_MTU..self.configured).step_by(STEP);
        let smaller = smaller.filter(|_| self.rounds > HOPEFUL_ROUNDS);
        smaller.chain([self.configured]).filter(|_| !self.is_over()).collect()
    }

    pub fn note_answer(&mut self, size: u16) {
        if (LEAST_IPV6_MTU..=self.configured).contains(&size) {
            self.largest = self.largest.max(Some(size));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the MTU that it settles on, and how many probes that took.
    fn search(path: u16) -> (u16, usize) {
        let (mut search, start, mut count) = (MtuSearch::new(1420, true), Instant::now(), 0);
        assert_eq!([search.mtu(), search.safe_mtu()], [1420, 1280]);
        for half_second in 0..20 {
            let probes = search.probes(start + ROUND * half_second / 2);
            count += probes.len();
            probes.into_iter().filter(|it| *it <= path).for_each(|it| search.note_answer(it));
        }
        assert_eq!(search.mtu(), search.safe_mtu());
        (search.mtu(), count)
    }

    #[test]
    fn it_takes_the_largest_that_comes_back_and_the_files_size_if_none_does() {
        assert_eq!(
            [1500, 1419, 1280, 0].map(search),
            [(1420, 1), (1400, 26), (1280, 26), (1420, 26)]
        );
    }
}
