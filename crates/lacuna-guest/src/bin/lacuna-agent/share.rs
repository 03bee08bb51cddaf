//! Mounts the folders of `--share`, in a system that asks for that.

use std::path::Path;
use std::{fs, io};

use lacuna_guest::layout::FILES_TAG;
use rustix::mount::{MountFlags, UnmountFlags, unmount};

use crate::during;

const WANTS_MOUNT: &str = "/etc/lacuna/mount-share";
const MOUNT_POINT: &str = "/share";
const VIRTIO_FS: &str = "0x001a";

fn has_device() -> bool {
    let mut devices = fs::read_dir("/sys/bus/virtio/devices").into_iter().flatten().flatten();
    devices.any(|it| {
        fs::read_to_string(it.path().join("device")).is_ok_and(|id| id.trim() == VIRTIO_FS)
    })
}

/// A guest that is saved has the device although nothing is shared, and tries again in each session.
pub fn mount() -> io::Result<()> {
    if !Path::new(WANTS_MOUNT).exists() || !has_device() {
        return Ok(());
    }
    let _not_mounted = unmount(MOUNT_POINT, UnmountFlags::DETACH);
    fs::create_dir_all(MOUNT_POINT)?;
    rustix::mount::mount(FILES_TAG, MOUNT_POINT, "virtiofs", MountFlags::RDONLY, None)
        .map_err(during("mounting /share"))?;
    if fs::read_dir(MOUNT_POINT).is_err() {
        unmount(MOUNT_POINT, UnmountFlags::DETACH)?;
        fs::remove_dir(MOUNT_POINT)?;
    }
    Ok(())
}
