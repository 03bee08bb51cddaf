//! Finds AES-256 keys by the structure of their schedules, as a forensic tool would, and tries them
//! on a scratch file. The product has no way to export a key.

use std::collections::BTreeSet;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::Lab;
use crate::residue::{Copies, for_each_window, search};

pub type Key = [u8; 32];

const WORDS: usize = 60;
const BLOCK: usize = 4096;

/// Three of every four words of a schedule are the word before, XOR the word eight before. Data that
/// only repeats has the same relations, but few distinct words.
fn is_schedule(words: &[[u8; 4]]) -> bool {
    let word = |index: usize| u32::from_ne_bytes(words[index]);
    word(9) != 0
        && (9..WORDS)
            .filter(|index| index % 4 != 0)
            .all(|index| word(index) == word(index - 1) ^ word(index - 8))
        && words.iter().collect::<BTreeSet<_>>().len() == WORDS
}

fn keys_in(bytes: &[u8]) -> impl Iterator<Item = Key> {
    let schedules = bytes.as_chunks::<4>().0.windows(WORDS).filter(|words| is_schedule(words));
    schedules.filter_map(|words| words.as_flattened().first_chunk().copied())
}

/// Whether the key turns the start of any block of `scratch` into the marker, under any nonce that a
/// few writes per block could have used.
pub fn decrypts(key: &Key, scratch: &[u8], marker: &[u8]) -> bool {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).unwrap());
    let starts: BTreeSet<_> =
        scratch.chunks_exact(BLOCK).map(|block| &block[..marker.len()]).collect();
    (0..4 * starts.len() as u128).any(|counter| {
        let nonce = Nonce::try_assume_unique_for_key(&counter.to_be_bytes()[4..]).unwrap();
        let mut sealed = marker.to_vec();
        let _tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut sealed).unwrap();
        starts.contains(&sealed[..])
    })
}

/// Every key in the lab's RAM, swap or disk.
pub fn all(lab: &Lab) -> BTreeSet<Key> {
    let mut keys = BTreeSet::new();
    for place in [&lab.ram, &lab.swap, &lab.disk] {
        for_each_window(place, |window, _| keys.extend(keys_in(window)));
    }
    keys
}

/// Neither half of any of them may remain.
pub fn assert_gone(lab: &Lab, keys: impl IntoIterator<Item = Key>) {
    for key in keys {
        let halves = search(lab, [&key[..16], &key[16..]]);
        assert_eq!(halves, [Copies::NONE; 2], "part of a key remains");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_and_repeats_are_no_keys() {
        let repeats = [[0; 512], [0x5a; 512]].concat().into_iter().chain((0..16).cycle().take(512));
        assert_eq!(keys_in(&repeats.collect::<Vec<u8>>()).count(), 0);
    }
}
