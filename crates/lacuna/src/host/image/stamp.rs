//! Tells whether a file has changed, without reading it.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Checkpoints hold it, so its fields keep their names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    path: OsString,
    len: u64,
    modified: (i64, i64),
}

impl FileStamp {
    pub fn new(path: &Path, status: &Metadata) -> Self {
        Self {
            path: path.into(),
            len: status.len(),
            modified: (status.mtime(), status.mtime_nsec()),
        }
    }

    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    pub fn check(&self) -> Result<()> {
        let path = self.path();
        let status =
            path.metadata().with_context(|| format!("its image {} is gone", path.display()))?;
        ensure!(*self == Self::new(path, &status), "its image {} has changed", path.display());
        Ok(())
    }
}
