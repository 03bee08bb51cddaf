//! Caches an image's tables.

use std::collections::BTreeMap;

use lacuna_erase::{PAGE, to_usize};
use zeroize::Zeroizing;

use crate::file::ImageFile;
use crate::{Disk, Result};

/// Pages of tables, read on demand so that memory does not grow with the image's size.
#[derive(Default)]
pub struct TableCache {
    /// By page number modulo [`Self::PAGES`].
    lines: BTreeMap<u64, Line>,
}

struct Line {
    page: Option<u64>,
    bytes: Zeroizing<Vec<u8>>,
}

impl TableCache {
    /// A prime, because tables start at multiples of a power of two. With qcow2's usual clusters these
    /// pages map 8 GiB.
    const PAGES: u64 = 251;

    /// The file's bytes from `offset` to the end of its page.
    pub fn entry(&mut self, file: &mut ImageFile, offset: u64) -> Result<&[u8]> {
        let page = offset / PAGE as u64;
        let empty = || Line { page: None, bytes: vec![0; PAGE].into() };
        let line = self.lines.entry(page % Self::PAGES).or_insert_with(empty);
        if line.page != Some(page) {
            line.page = None;
            file.read_at(page * PAGE as u64, &mut line.bytes)?;
            line.page = Some(page);
        }
        Ok(&line.bytes[to_usize(offset) % PAGE..])
    }
}
