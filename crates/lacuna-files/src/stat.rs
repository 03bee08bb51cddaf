//! A host file's status, and what follows from it.

use std::ffi::OsStr;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, statx};

/// A device's two numbers, and an inode's.
pub type Identity = (u32, u32, u64);

pub fn identity(status: &Statx) -> Identity {
    (status.stx_dev_major, status.stx_dev_minor, status.stx_ino)
}

fn kind(status: &Statx) -> FileType {
    FileType::from_raw_mode(status.stx_mode.into())
}

pub fn is_file(status: &Statx) -> bool {
    kind(status) == FileType::RegularFile
}

pub fn is_folder(status: &Statx) -> bool {
    kind(status) == FileType::Directory
}

/// Whether it is a socket, a pipe or a device.
pub fn is_special(status: &Statx) -> bool {
    !matches!(kind(status), FileType::RegularFile | FileType::Directory | FileType::Symlink)
}

/// It follows no link. An empty name means `folder` itself, which can then be any file.
pub fn status(folder: impl AsFd, name: impl AsRef<OsStr>) -> rustix::io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    statx(
        folder,
        name.as_ref(),
        flags,
        StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::DIOALIGN,
    )
}
