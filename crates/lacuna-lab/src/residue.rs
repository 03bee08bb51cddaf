//! Searches the lab's whole RAM, disk, swap and kernel log.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use lacuna_erase::PAGE;
use lacuna_verify::scanner::{CHUNK, OVERLAP, for_each_window};
pub use lacuna_verify::scanner::{Copies, marker, marker_in_guest};
use memchr::memchr_iter;

use crate::{Lab, must};

/// Xorg's queue takes 12 KiB for the events of one keystroke.
const MAX_STRIDE: usize = 16 << 10;

pub fn search<const N: usize>(lab: &Lab, needles: [&[u8]; N]) -> [Copies; N] {
    must(lab.0.search(needles))
}

/// Each text of this length that comes right after `prefix` in the lab's RAM.
pub fn texts_after(lab: &Lab, prefix: &str, len: usize) -> BTreeSet<String> {
    let mut texts = BTreeSet::new();
    for_each_window(&lab.0.ram, |_, window| {
        let starts = memchr::memmem::find_iter(window, prefix).map(|at| at + prefix.len());
        texts.extend(
            starts
                .filter_map(|at| Some(str::from_utf8(window.get(at..at + len)?).ok()?.to_owned())),
        );
    })
    .unwrap();
    texts
}

/// Writes into a pinned page of a process from outside, so that the lab has no other copy.
pub fn plant(lab: &Lab, pid: &str, address: u64, bytes: &[u8]) {
    const PRESENT: u64 = 1 << 63;
    const FRAME: u64 = (1 << 55) - 1;
    let page = address / PAGE as u64;
    // The first read maps the page.
    let entry = lab.sh(&format!(
        "dd if=/proc/{pid}/mem of=/dev/null bs=1 skip={address} count=1 2>/dev/null
        dd if=/proc/{pid}/pagemap bs=8 skip={page} count=1 2>/dev/null | od -An -tu8"
    ));
    let entry: u64 = entry.trim().parse().unwrap();
    assert_ne!(entry & PRESENT, 0);
    let physical = (entry & FRAME) * PAGE as u64 + address % PAGE as u64;
    lab.0.ram.write_all_at(bytes, physical).unwrap();
}

/// Counts the places in the lab's RAM that hold these bytes at even distances, as a queue of events
/// holds the codes of keys.
pub fn count_spread_in_ram(lab: &Lab, bytes: &[u8]) -> usize {
    count_spread(&lab.0.ram, bytes)
}

fn count_spread(file: &File, bytes: &[u8]) -> usize {
    assert!(bytes.len() * MAX_STRIDE <= OVERLAP);
    let mut count = 0;
    for_each_window(file, |_, window| {
        for first in memchr_iter(bytes[0], window).take_while(|&at| at < CHUNK) {
            let rest = &window[first + 1..window.len().min(first + 1 + MAX_STRIDE)];
            let matches =
                |gap: usize| window[first..].iter().step_by(gap + 1).take(bytes.len()).eq(bytes);
            count += usize::from(memchr_iter(bytes[1], rest).any(matches));
        }
    })
    .unwrap();
    count
}

/// Flips one bit of each page in the lab's swap that looks like ciphertext, and counts them.
pub fn tamper_with_swap(lab: &Lab) -> usize {
    let mut page = [0; PAGE];
    let looks_random = |page: &[u8]| page.iter().collect::<BTreeSet<_>>().len() == 256;
    let pages = (0..lab.0.swap.metadata().unwrap().len()).step_by(PAGE);
    let changed = pages.filter(|&offset| {
        lab.0.swap.read_exact_at(&mut page, offset).unwrap();
        let is_ciphertext = page[..8] != page[8..16] && looks_random(&page);
        if is_ciphertext {
            lab.0.swap.write_all_at(&[page[100] ^ 1], offset + 100).unwrap();
        }
        is_ciphertext
    });
    changed.count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_at_even_distances_are_found() {
        let file = tempfile::tempfile().unwrap();
        for (start, stride) in [(0, 1), (100, 48), (CHUNK - 5000, MAX_STRIDE)] {
            for (index, byte) in b"typed keys".iter().enumerate() {
                file.write_all_at(&[*byte], (start + index * stride) as u64).unwrap();
            }
        }
        assert_eq!([b"typed keys", b"typed keyz"].map(|keys| count_spread(&file, keys)), [3, 0]);
    }
}
