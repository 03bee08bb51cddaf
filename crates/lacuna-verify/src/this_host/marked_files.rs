//! Writes the files whose markers sessions read. No copy of a marker stays in RAM.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use lacuna_erase::{PAGE, PageBuffer};
use rustix::fs::OFlags;

use super::markers::Marker;
use crate::key_file::ed25519_pem;

/// Where such a file has its markers, past all that is read to recognise an image.
pub const MARKED_MIB: u64 = 4;

pub fn write_file(path: &Path, marker: Marker) -> Result<()> {
    let mut block = PageBuffer::new(16 * PAGE);
    marker.fill(&mut block);
    let mut options = File::options();
    options.write(true).create_new(true).custom_flags(OFlags::DIRECT.bits().cast_signed());
    let written = options.open(path).and_then(|file| {
        file.set_len((2 * MARKED_MIB) << 20)?;
        file.write_all_at(&block, MARKED_MIB << 20)
    });
    lacuna_base::registers::overwrite_saved_copy();
    written.with_context(|| format!("cannot write {} past the page cache", path.display()))
}

/// The file has the marker only in Base64.
pub fn write_key(path: &Path, marker: Marker) -> Result<()> {
    let mut key = PageBuffer::new(32);
    marker.fill(&mut key);
    let pem = ed25519_pem(&key);
    lacuna_base::registers::overwrite_saved_copy();
    Ok(fs::write(path, pem)?)
}
