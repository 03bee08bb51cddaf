//! Opens a file past the page cache and without a new access time, where the host allows.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{access_time, direct};

/// Opens a file for reading, without waiting on a FIFO or touching its access time where that is
/// allowed. Also returns whether the access time is safe.
pub fn open_file(path: &Path) -> Result<(File, bool)> {
    let opened =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
    let kind = file.metadata()?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        let what = if kind.is_dir() { "a folder" } else { "a pipe or a device" };
        bail!("{} is {what}, not a file", path.display());
    }
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
    let keeps_access_time = access_time::ask_not_to_update(&file);
    Ok((file, keeps_access_time))
}

/// Like [`open_file`], but through a read-only mount if only that keeps the access time.
pub fn open_keeping_access_time(path: &Path) -> Result<(File, bool)> {
    let (file, keeps_access_time) = open_file(path)?;
    let status = file.metadata()?;
    let copy = (!keeps_access_time)
        .then(|| access_time::reopen_read_only(path, (status.dev(), status.ino())));
    Ok(copy.flatten().map_or((file, keeps_access_time), |(copy, _)| (copy, true)))
}

/// Opens a file as an image is opened, for reads of whole pages.
pub fn open_quietly(path: &Path) -> Result<File> {
    let (file, _) = open_keeping_access_time(path)?;
    let _cached = direct::enable(&file);
    Ok(file)
}

/// Opens the same file again, only for reading. Also returns why it is cached, if it is.
pub fn reopen_direct(file: &File) -> Result<(File, Option<&'static str>)> {
    let (file, _) = open_file(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?;
    let cached_because = direct::enable(&file).err();
    Ok((file, cached_because))
}
