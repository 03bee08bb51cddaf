//! Searches the lab for any 16 bytes of a private key's numbers, in either order, as in §6.2 of the virtio-ct
//! paper. A key in DER has those numbers, and so is found too.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::Path;

use aws_lc_rs::digest::{SHA512, digest};
use lacuna_erase::PAGE;
use lacuna_verify::scanner::for_each_window;

use crate::{Lab, native_sh};

const PIECE: usize = 16;
const WORD: usize = 8;
const FILTER: usize = 1 << 20;

pub struct PrivateNumbers {
    pieces: HashSet<Vec<u8>>,
    /// Each piece has a whole aligned word, which few others share their first bits with.
    filter: Vec<bool>,
}

fn place_in_filter(word: &[u8; WORD]) -> usize {
    usize::from_le_bytes(*word) % FILTER
}

fn numbers_of(key: &Path) -> Vec<Vec<u8>> {
    let script = format!(
        r"openssl pkey -in '{}' -text -noout | tr -d ' \n' | sed 's/\(modulus\|pub\|priv\|prime[12]:\|exponent\|coeff\|ASN1\)/\n&/g' |
        grep -E '^(priv|prime[12]:|exponent|coeff)' | cut -d : -f 2-",
        key.display()
    );
    let byte = |hex| u8::from_str_radix(hex, 16).unwrap();
    let lines = native_sh("/".as_ref(), &script);
    let mut numbers: Vec<Vec<u8>> =
        lines.lines().map(|it| it.split(':').map(byte).collect()).collect();
    assert!(matches!(numbers.len(), 1 | 6) && numbers.iter().all(|it| it.len() >= 31));
    // Ed25519 signs with the hash of its seed.
    numbers.push(digest(&SHA512, &numbers[0]).as_ref().into());
    numbers
}

impl PrivateNumbers {
    /// The files are in PEM, and not encrypted. The lab must never read them.
    pub fn of(keys: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self::new(keys.into_iter().flat_map(|key| numbers_of(key.as_ref())))
    }

    fn new(numbers: impl Iterator<Item = Vec<u8>>) -> Self {
        let (mut pieces, mut filter) = (HashSet::new(), vec![false; FILTER]);
        for number in numbers.flat_map(|it| [it.iter().rev().copied().collect(), it]) {
            pieces.extend(number.windows(PIECE).map(Vec::from));
            for word in number.windows(WORD).filter_map(<[u8]>::first_chunk) {
                filter[place_in_filter(word)] = true;
            }
        }
        Self { pieces, filter }
    }

    fn pages_in(&self, file: &File) -> BTreeSet<u64> {
        let mut pages = BTreeSet::new();
        for_each_window(file, |start, window| {
            for (index, word) in window.as_chunks().0.iter().enumerate() {
                let at = index * WORD;
                let around = || &window[at.saturating_sub(WORD)..window.len().min(at + PIECE)];
                if *word != [0; WORD]
                    && self.filter[place_in_filter(word)]
                    && around().windows(PIECE).any(|piece| self.pieces.contains(piece))
                {
                    pages.insert((start + at as u64) / PAGE as u64);
                }
            }
        })
        .unwrap();
        pages
    }

    /// The pages of the lab's RAM that have a piece.
    pub fn in_ram(&self, lab: &Lab) -> BTreeSet<u64> {
        self.pages_in(&lab.0.ram)
    }

    /// How many pages of its RAM, its disk and its swap have one.
    pub fn left(&self, lab: &Lab) -> [usize; 3] {
        let ram = self.in_ram(lab).len();
        lab.sh("sync");
        [ram, self.pages_in(&lab.0.disk).len(), self.pages_in(&lab.0.swap).len()]
    }
}

/// The pages of the only monitor's private memory, but for the guest's RAM, which is its one mapping of over 100 MiB.
pub fn monitors_own_pages(lab: &Lab) -> BTreeSet<u64> {
    const FRAME_BITS: u64 = (1 << 55) - 1;
    let entries = lab.sh(
        r"cd /proc/$(pidof lacuna-monitor); grep ' rw-s .*lacuna' maps | while read -r range _; do
            first=$((0x${range%-*} / 512)); bytes=$((0x${range#*-} / 512 - first))
            [ $bytes -gt 204800 ] || dd if=pagemap bs=64k iflag=skip_bytes,count_bytes skip=$first count=$bytes status=none
        done | od -An -v -tx8",
    );
    entries.split_whitespace().map(|it| u64::from_str_radix(it, 16).unwrap() & FRAME_BITS).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn sixteen_bytes_are_found_at_any_offset_and_in_either_order_and_fifteen_are_not() {
        let number: Vec<u8> = (1..=40).collect();
        let (reversed, file) = (Vec::from_iter((1..=40).rev()), tempfile::tempfile().unwrap());
        for page in 0..24 {
            let piece = [&number[5..21], &reversed[9..25], &number[..15]][page / 8];
            file.write_all_at(piece, (page * PAGE + 100 + page) as u64).unwrap();
        }
        file.set_len(24 * PAGE as u64).unwrap();
        assert_eq!(PrivateNumbers::new([number].into_iter()).pages_in(&file), (0..16).collect());
    }
}
