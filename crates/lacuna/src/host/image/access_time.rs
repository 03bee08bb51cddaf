//! Reading a file updates its access time. Only its owner may ask not to, but anyone may read it
//! through a read-only mount, in a user namespace of their own.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use lacuna_protocol::{Descriptor, Link};
use rustix::fs::{OFlags, StatVfsMountFlags, fcntl_setfl, fstatvfs};

/// A mount namespace. The mounts below a folder that was opened in it last only as long as this does.
pub struct Namespace {
    _file: Descriptor,
}

/// Returns whether reads will leave the access time alone.
pub fn ask_not_to_update(file: &File) -> bool {
    let never_updates = StatVfsMountFlags::RDONLY | StatVfsMountFlags::NOATIME;
    fcntl_setfl(file, OFlags::NOATIME).is_ok()
        || file.metadata().is_ok_and(|metadata| !metadata.is_file())
        || fstatvfs(file).is_ok_and(|mount| mount.f_flag.intersects(never_updates))
}

/// Fails where user namespaces are not allowed. A namespace cannot be left, so a child enters it.
pub fn reopen_read_only(path: &Path, identity: (u64, u64)) -> Option<(File, Namespace)> {
    let (link, socket) = Link::<u8, [Descriptor; 2]>::pair().ok()?;
    let mut helper = Command::new("/proc/self/exe");
    helper
        .args(["open-read-only", "--"])
        .arg(path)
        .stdin(socket)
        .stderr(Stdio::null())
        .status()
        .ok()?;
    drop(helper);
    let [file, namespace] = link.receive().ok()??;
    let file = file.into_file().ok()?;
    let metadata = file.metadata().ok()?;
    (identity == (metadata.dev(), metadata.ino())).then_some((file, Namespace { _file: namespace }))
}

/// The child's half of [`reopen_read_only`].
pub fn serve_read_only(path: &Path) -> Result<()> {
    let link = Link::<[Descriptor; 2], u8>::new(std::io::stdin().as_fd().try_clone_to_owned()?);
    lacuna_erase::mounts::make_read_only()?;
    Ok(link.send(&[File::open(path)?, File::open("/proc/self/ns/mnt")?].map(Descriptor::new))?)
}
