//! Left Ctrl + Left Alt, which moves the keyboard between the host and a session.

use std::collections::BTreeSet;

/// It counts only once both keys are up again, and if no other was down with them. So no key sticks,
/// and Ctrl+Alt+Del stays what it is.
pub struct Chord {
    pair: [u16; 2],
    is_whole: bool,
    is_spoiled: bool,
}

impl Default for Chord {
    fn default() -> Self {
        Self::new(Self::LINUX_CODES)
    }
}

impl Chord {
    pub const LINUX_CODES: [u16; 2] = [29, 56];

    /// `pair` has the codes of the two keys.
    pub fn new(pair: [u16; 2]) -> Self {
        Self { pair, is_whole: false, is_spoiled: false }
    }

    /// Takes the keys that are down now, and returns whether the chord has just ended.
    pub fn follow(&mut self, down: &BTreeSet<u16>) -> bool {
        self.is_whole |= self.pair.iter().all(|code| down.contains(code));
        self.is_spoiled |= down.iter().any(|code| !self.pair.contains(code));
        if !down.is_empty() {
            return false;
        }
        let ended = std::mem::replace(self, Self::new(self.pair));
        ended.is_whole && !ended.is_spoiled
    }
}

#[cfg(test)]
mod tests {
    use super::Chord;

    fn switches(states: &[&[u16]]) -> Vec<usize> {
        let mut chord = Chord::new([1, 2]);
        let ends = |&index: &usize| chord.follow(&states[index].iter().copied().collect());
        (0..states.len()).filter(ends).collect()
    }

    #[test]
    fn it_counts_once_when_both_keys_are_up_again() {
        assert_eq!(switches(&[&[2], &[1, 2], &[1], &[], &[]]), [3]);
    }

    #[test]
    fn a_third_key_spoils_only_that_try_and_one_key_is_not_enough() {
        assert_eq!(switches(&[&[1, 2], &[1, 2, 9], &[1, 2], &[], &[1, 2], &[]]), [5]);
        assert_eq!(switches(&[&[1], &[], &[2], &[]]), []);
    }
}
