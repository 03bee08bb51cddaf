//! Markers, and the search for them in whole files.

pub mod keys;

use std::fs::File;
use std::io;
use std::iter::Sum;
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{SHA256, digest};
use lacuna_base::text::hex;
use lacuna_erase::to_usize;
use memchr::memmem::Finder;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use serde::Serialize;

pub const CHUNK: usize = 8 << 20;
/// Longer than anything that is searched for.
pub const OVERLAP: usize = 256 << 10;

/// Sixteen bytes that exist nowhere until a guest computes them from the seed.
pub fn marker(seed: &str) -> Vec<u8> {
    hex(&digest(&SHA256, seed.as_bytes()).as_ref()[..8]).into()
}

/// The shell expression with which a guest computes [`marker`].
pub fn marker_in_guest(seed: &str) -> String {
    format!("$(printf %s {seed} | sha256sum | cut -c1-16)")
}

/// How many copies of something each place has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Copies {
    pub ram: usize,
    pub disk: usize,
    pub swap: usize,
    pub log: usize,
}

impl Copies {
    pub const NONE: Self = Self { ram: 0, disk: 0, swap: 0, log: 0 };

    pub fn outside_ram(self) -> usize {
        self.disk + self.swap + self.log
    }

    pub fn total(self) -> usize {
        self.ram + self.outside_ram()
    }
}

impl Sum for Copies {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::NONE, |sum, more| Self {
            ram: sum.ram + more.ram,
            disk: sum.disk + more.disk,
            swap: sum.swap + more.swap,
            log: sum.log + more.log,
        })
    }
}

/// Shows `visit` a file's data in windows that overlap, each with its offset. The first [`CHUNK`] bytes
/// of a window are its own.
pub fn for_each_window(file: &File, mut visit: impl FnMut(u64, &[u8])) -> io::Result<()> {
    let (len, mut window) = (file.metadata()?.len(), vec![0; CHUNK + OVERLAP]);
    let mut position = 0;
    loop {
        let start = match seek(file, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => return Ok(()),
            start => start?,
        };
        let window = &mut window[..to_usize(len - start).min(CHUNK + OVERLAP)];
        file.read_exact_at(window, start)?;
        visit(start, window);
        position = start + CHUNK as u64;
    }
}

pub(crate) fn count<const N: usize>(file: &File, needles: [&[u8]; N]) -> io::Result<[usize; N]> {
    let (finders, mut counts) = (needles.map(Finder::new), [0; N]);
    for_each_window(file, |_, window| {
        for (count, finder) in counts.iter_mut().zip(&finders) {
            *count += finder.find_iter(window).take_while(|&at| at < CHUNK).count();
        }
    })?;
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_marker_counts_once_wherever_it_lies() {
        let (file, needle) = (tempfile::tempfile().unwrap(), marker("seed"));
        for offset in [1, CHUNK - 5, CHUNK + 100, 9 * CHUNK] {
            file.write_all_at(&needle, offset as u64).unwrap();
        }
        assert_eq!(count(&file, [&needle, &marker("other")]).unwrap(), [4, 0]);
    }

    #[test]
    fn a_shell_computes_the_same_marker() {
        let script = format!("printf %s {}", marker_in_guest("seed"));
        let computed = Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(computed.stdout, marker("seed"));
    }
}
