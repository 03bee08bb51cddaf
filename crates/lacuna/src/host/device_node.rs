//! A character device, as sysfs describes it.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::read;

#[derive(Clone, PartialEq, Eq)]
pub struct DeviceNode {
    /// Unlike its number, this is not given to a later device.
    pub in_sysfs: PathBuf,
    pub in_dev: PathBuf,
    pub number: (u32, u32),
}

impl DeviceNode {
    pub fn of(folder: &Path) -> Option<Self> {
        let about = read(folder.join("uevent"));
        let field = |name| about.lines().find_map(|line| line.strip_prefix(name));
        Some(Self {
            in_sysfs: folder.canonicalize().ok()?,
            in_dev: Path::new("/dev").join(field("DEVNAME=")?),
            number: (field("MAJOR=")?.parse().ok()?, field("MINOR=")?.parse().ok()?),
        })
    }

    /// As logind would open it.
    pub fn open(&self) -> Result<File> {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        options.open(&self.in_dev).with_context(|| format!("cannot open {}", self.in_dev.display()))
    }
}
