//! The user's folders, by freedesktop.org's base directory specification.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

pub fn base(variable: &str, usual: &str) -> Result<PathBuf> {
    let chosen = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    chosen
        .or_else(|| Some(env::home_dir()?.join(usual)))
        .with_context(|| format!("there is no home folder; set HOME or {variable}"))
}

pub fn config() -> Result<PathBuf> {
    base("XDG_CONFIG_HOME", ".config")
}

/// Does `chattr +m`, which the folder's new files inherit. btrfs reads a compressed file through the page cache,
/// which would show what a session read. Other file systems refuse the flag or ignore it.
pub fn keep_uncompressed(folder: &Path) {
    const NO_COMPRESSION: IFlags = IFlags::from_bits_retain(0x400);
    let _unsupported = File::open(folder).and_then(|folder| {
        let flags = ioctl_getflags(&folder)?.difference(IFlags::COMPRESSED);
        Ok(ioctl_setflags(&folder, flags | NO_COMPRESSION)?)
    });
}
