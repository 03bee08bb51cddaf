//! Searches the lab's whole RAM, disk, swap and kernel log.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{SHA256, digest};
use lacuna_erase::{PAGE, to_usize};
use memchr::memchr_iter;
use memchr::memmem::Finder;
use rustix::fs::{SeekFrom, seek};

use crate::Lab;

const CHUNK: usize = 8 << 20;
/// Longer than anything that is searched for.
const OVERLAP: usize = 256 << 10;
/// Xorg's queue takes 12 KiB for the events of one keystroke.
const MAX_STRIDE: usize = 16 << 10;

/// Sixteen bytes that exist nowhere until a guest computes them from the seed.
pub fn marker(seed: &str) -> Vec<u8> {
    let hash = digest(&SHA256, seed.as_bytes());
    hash.as_ref()[..8].iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect()
}

/// The shell expression with which a guest computes [`marker`].
pub fn marker_in_guest(seed: &str) -> String {
    format!("$(printf %s {seed} | sha256sum | cut -c1-16)")
}

/// How many copies of something each place has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copies {
    pub ram: usize,
    pub disk: usize,
    pub swap: usize,
    pub log: usize,
}

impl Copies {
    pub const NONE: Self = Self { ram: 0, disk: 0, swap: 0, log: 0 };
}

/// Shows `visit` a file's data in windows that overlap, each with how many of its bytes are its own.
pub(crate) fn for_each_window(file: &File, mut visit: impl FnMut(&[u8], usize)) {
    for_each_window_at(file, |_, window, own| visit(window, own));
}

/// The same, with each window's offset first.
pub(crate) fn for_each_window_at(file: &File, mut visit: impl FnMut(u64, &[u8], usize)) {
    let (len, mut window) = (file.metadata().unwrap().len(), vec![0; CHUNK + OVERLAP]);
    let mut position = 0;
    while let Ok(start) = seek(file, SeekFrom::Data(position)) {
        let window = &mut window[..to_usize(len - start).min(CHUNK + OVERLAP)];
        file.read_exact_at(window, start).unwrap();
        visit(start, window, CHUNK);
        position = start + CHUNK as u64;
    }
}

fn count(file: &File, needles: &[&[u8]]) -> Vec<usize> {
    let finders: Vec<_> = needles.iter().map(Finder::new).collect();
    let mut counts = vec![0; needles.len()];
    for_each_window(file, |window, own| {
        for (count, finder) in counts.iter_mut().zip(&finders) {
            *count += finder.find_iter(window).take_while(|&at| at < own).count();
        }
    });
    counts
}

/// Searches from outside, so the search puts nothing into the lab. RAM comes first, before any
/// command can reuse its pages.
pub fn search<const N: usize>(lab: &Lab, needles: [&[u8]; N]) -> [Copies; N] {
    let ram = count(&lab.ram, &needles);
    let log = if lab.is_off() { String::new() } else { lab.sh("sync; dmesg") };
    let (disk, swap) = (count(&lab.disk, &needles), count(&lab.swap, &needles));
    std::array::from_fn(|index| Copies {
        ram: ram[index],
        disk: disk[index],
        swap: swap[index],
        log: Finder::new(needles[index]).find_iter(log.as_bytes()).count(),
    })
}

/// Counts the places in the lab's RAM that hold these bytes at even distances, as a queue of events
/// holds the codes of keys.
pub fn count_spread_in_ram(lab: &Lab, bytes: &[u8]) -> usize {
    count_spread(&lab.ram, bytes)
}

fn count_spread(file: &File, bytes: &[u8]) -> usize {
    assert!(bytes.len() * MAX_STRIDE <= OVERLAP);
    let mut count = 0;
    for_each_window(file, |window, own| {
        for first in memchr_iter(bytes[0], window).take_while(|&at| at < own) {
            let rest = &window[first + 1..window.len().min(first + 1 + MAX_STRIDE)];
            let matches =
                |gap: usize| window[first..].iter().step_by(gap + 1).take(bytes.len()).eq(bytes);
            count += usize::from(memchr_iter(bytes[1], rest).any(matches));
        }
    });
    count
}

/// Flips one bit of each page in the lab's swap that looks like ciphertext, and counts them.
pub fn tamper_with_swap(lab: &Lab) -> usize {
    let mut page = [0; PAGE];
    let looks_random = |page: &[u8]| page.iter().collect::<BTreeSet<_>>().len() == 256;
    let pages = (0..lab.swap.metadata().unwrap().len()).step_by(PAGE);
    let changed = pages.filter(|&offset| {
        lab.swap.read_exact_at(&mut page, offset).unwrap();
        let is_ciphertext = page[..8] != page[8..16] && looks_random(&page);
        if is_ciphertext {
            lab.swap.write_all_at(&[page[100] ^ 1], offset + 100).unwrap();
        }
        is_ciphertext
    });
    changed.count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_counts_once_wherever_it_lies() {
        let (file, needle) = (tempfile::tempfile().unwrap(), marker("seed"));
        for offset in [1, CHUNK - 5, CHUNK + 100, 9 * CHUNK] {
            file.write_all_at(&needle, offset as u64).unwrap();
        }
        assert_eq!(count(&file, &[&needle, &marker("other")]), [4, 0]);
    }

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

    #[test]
    fn a_shell_computes_the_same_marker() {
        let computed =
            crate::native_sh("/".as_ref(), &format!("printf %s {}", marker_in_guest("seed")));
        assert_eq!(computed.as_bytes(), marker("seed"));
    }
}
