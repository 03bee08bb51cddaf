//! The file system of a scratch disk.

use std::fs::File;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lacuna_protocol::packages::{self, advice};

/// Makes a sparse file into an empty ext4 file system, writing as little as possible.
pub fn format_ext4(file: &File, size: u64, inodes: u64) -> Result<()> {
    file.set_len(size)?;
    let output = Command::new("/sbin/mke2fs")
        .args(["-qF", "-t", "ext4", "-b", "4096", "-m", "0", "-N", &inodes.to_string()])
        .args(["-E", "nodiscard,lazy_itable_init"])
        .args(["-O", "^has_journal,^resize_inode,sparse_super2", "/proc/self/fd/0"])
        .stdin(file.try_clone()?)
        .output()
        .with_context(|| {
            format!("the scratch disk needs mke2fs; {}", advice(&[packages::E2FSPROGS]))
        })?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot make the scratch disk: {}", said.trim());
    Ok(())
}
