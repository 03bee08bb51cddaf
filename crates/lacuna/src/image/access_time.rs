//! Reading a file updates its access time. Only its owner may ask not to, but anyone may read it
//! through a read-only mount, in a user namespace of their own.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use lacuna_protocol::{Descriptor, Link};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{OFlags, StatVfsMountFlags, fcntl_setfl, fstatvfs, statvfs};
use rustix::mount::{MountFlags, mount_bind, mount_remount};

/// Returns whether reads will leave the access time alone.
pub fn ask_not_to_update(file: &File) -> bool {
    let never_updates = StatVfsMountFlags::RDONLY | StatVfsMountFlags::NOATIME;
    fcntl_setfl(file, OFlags::NOATIME).is_ok()
        || file.metadata().is_ok_and(|metadata| !metadata.is_file())
        || fstatvfs(file).is_ok_and(|mount| mount.f_flag.intersects(never_updates))
}

/// Fails where user namespaces are not allowed. A namespace cannot be left, so a child enters it.
pub fn reopen_read_only(path: &Path, identity: (u64, u64)) -> Option<File> {
    let (link, socket) = Link::<u8, Descriptor>::pair().ok()?;
    let mut helper = Command::new("/proc/self/exe");
    helper
        .args(["open-read-only", "--"])
        .arg(path)
        .stdin(socket)
        .stderr(Stdio::null())
        .status()
        .ok()?;
    drop(helper);
    let file = link.receive().ok()??.into_file().ok()?;
    let metadata = file.metadata().ok()?;
    (identity == (metadata.dev(), metadata.ino())).then_some(file)
}

/// The child's half of [`reopen_read_only`].
pub fn serve_read_only(path: &Path) -> Result<()> {
    let link = Link::<Descriptor, u8>::new(std::io::stdin().as_fd().try_clone_to_owned()?);
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    mount_bind(path, path)?;
    // These flags have the same values in both calls, and may not be dropped.
    let locked = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let kept = MountFlags::from_bits_truncate(statvfs(path)?.f_flag.bits().try_into()?) & locked;
    mount_remount(path, MountFlags::BIND | MountFlags::RDONLY | kept, "")?;
    Ok(link.send(&Descriptor::new(File::open(path)?))?)
}
