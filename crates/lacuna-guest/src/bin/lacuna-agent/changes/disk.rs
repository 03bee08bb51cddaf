//! A write that the disk refuses after the program's `write` has returned leaves zeros or old data in a file,
//! and the program never hears of it.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

/// The file system that the session writes to.
#[derive(Default)]
pub struct DiskSearch {
    /// `syncfs` reports, once, the failures since this was opened.
    folder: Option<File>,
    has_failed: AtomicBool,
}

impl DiskSearch {
    pub fn watch(folder: &Path) -> Self {
        Self { folder: File::open(folder).ok(), has_failed: false.into() }
    }

    pub fn has_lost_writes(&self) -> bool {
        let fails = self.folder.as_ref().is_some_and(|it| rustix::fs::syncfs(it).is_err());
        self.has_failed.fetch_or(fails, Ordering::Relaxed) || fails
    }
}
