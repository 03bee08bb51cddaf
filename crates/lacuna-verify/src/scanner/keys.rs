//! Finds AES-256 keys by the structure of their schedules, as a forensic tool would, and tries them
//! on a scratch file. The product has no way to export a key.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use lacuna_erase::PAGE;

use super::{CHUNK, for_each_window};

pub type AesKey = [u8; 32];

const WORDS: usize = 60;
const SCHEDULE: usize = 4 * WORDS;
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

fn keys_in(bytes: &[u8]) -> impl Iterator<Item = AesKey> {
    let schedules = bytes.as_chunks::<4>().0.windows(WORDS).filter(|words| is_schedule(words));
    schedules.filter_map(|words| words.as_flattened().first_chunk().copied())
}

/// The same test for half a schedule, which may start at any word.
fn is_half_a_schedule(bytes: &[u8]) -> bool {
    let words = bytes.as_chunks::<4>().0;
    let word = |index: usize| u32::from_ne_bytes(words[index]);
    let related = (8..words.len()).filter(|&at| word(at) == word(at - 1) ^ word(at - 8));
    related.count() >= (words.len() - 8) * 3 / 4
        && words.iter().collect::<BTreeSet<_>>().len() == words.len()
}

/// Schedules start at multiples of 16 bytes. At other places, too few relations cross the seam.
fn keys_across(end: &[u8], start: &[u8]) -> Vec<AesKey> {
    let joined = [end, start].concat();
    joined.windows(SCHEDULE).step_by(16).flat_map(keys_in).collect()
}

fn pages(window: &[u8]) -> impl Iterator<Item = &[u8]> {
    window.chunks_exact(PAGE).take(CHUNK / PAGE)
}

/// A schedule can run on into a page that lies elsewhere in RAM. Then one page has at least half of
/// it, and every other page is tried as its neighbour.
pub(crate) fn keys_in_file(file: &File) -> io::Result<BTreeSet<AesKey>> {
    let (mut keys, mut ends, mut starts) = (BTreeSet::new(), Vec::new(), Vec::new());
    for_each_window(file, |_, window| {
        keys.extend(keys_in(window));
        for page in pages(window) {
            if is_half_a_schedule(&page[PAGE - SCHEDULE / 2..]) {
                ends.push(page[PAGE - SCHEDULE..].to_vec());
            }
            if is_half_a_schedule(&page[..SCHEDULE / 2]) {
                starts.push(page[..SCHEDULE].to_vec());
            }
        }
    })?;
    if !ends.is_empty() || !starts.is_empty() {
        for_each_window(file, |_, window| {
            for page in pages(window) {
                let (head, tail) = (&page[..SCHEDULE], &page[PAGE - SCHEDULE..]);
                keys.extend(ends.iter().flat_map(|end| keys_across(end, head)));
                keys.extend(starts.iter().flat_map(|start| keys_across(tail, start)));
            }
        })?;
    }
    Ok(keys)
}

/// Whether the key turns the start of any block of `scratch` into the marker, under any nonce that a
/// few writes per block could have used.
pub(crate) fn decrypts(key: &AesKey, scratch: &[u8], marker: &[u8]) -> bool {
    let Ok(key) = UnboundKey::new(&AES_256_GCM, key).map(LessSafeKey::new) else { return false };
    let starts: BTreeSet<_> =
        scratch.chunks_exact(BLOCK).map(|block| &block[..marker.len()]).collect();
    (0..4 * starts.len() as u128).any(|counter| {
        let ([_, _, _, _, nonce @ ..], mut sealed) = (counter.to_be_bytes(), marker.to_vec());
        let nonce = Nonce::assume_unique_for_key(nonce);
        key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut sealed).is_ok()
            && starts.contains(&sealed[..])
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn zeros_and_repeats_are_no_keys() {
        let repeats = [[0; 512], [0x5a; 512]].concat().into_iter().chain((0..16).cycle().take(512));
        assert_eq!(keys_in(&repeats.collect::<Vec<u8>>()).count(), 0);
    }

    #[test]
    fn a_schedule_is_found_when_its_two_pages_lie_apart() {
        let mut words = [0_u32; WORDS];
        for (index, count) in (0..WORDS).zip(0..) {
            words[index] = match index {
                9.. if index % 4 != 0 => words[index - 1] ^ words[index - 8],
                _ => 0x9e37_79b9_u32.wrapping_pow(count + 1).rotate_left(count),
            };
        }
        let schedule = words.map(u32::to_ne_bytes).concat();
        for seam in (0..=SCHEDULE).step_by(16) {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(&[0xa5; 4 * PAGE], 0).unwrap();
            file.write_all_at(&schedule[..seam], (4 * PAGE - seam) as u64).unwrap();
            file.write_all_at(&schedule[seam..], PAGE as u64).unwrap();
            assert_eq!(
                keys_in_file(&file).unwrap(),
                [*schedule.first_chunk().unwrap()].into(),
                "{seam}"
            );
        }
    }
}
