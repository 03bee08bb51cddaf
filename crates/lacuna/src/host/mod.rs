//! What this host has and lets an ordinary user take: protections, files, devices and the network.

pub mod capacity;
pub mod cgroup;
mod desktop_settings;
pub mod device_node;
pub mod disks;
pub mod display;
pub mod elevation;
pub mod exec;
pub mod firmware;
pub mod folders;
pub mod hardware;
pub mod hibernation;
pub mod image;
pub mod input;
pub mod keyboard;
pub mod kms;
pub mod kvm;
pub mod launcher;
pub mod logind;
pub mod modules;
pub mod network;
pub mod printers;
pub mod protection;
pub mod region;
pub mod scratch;
pub mod seat;
pub mod secure_boot;
pub mod setup;
pub mod share;
pub mod sound;
pub mod store;
pub mod thread;
pub mod usb;
pub mod verified;
pub mod vfio;
pub mod visibility;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Reads a file such as those of `/proc` and `/sys`. One that cannot be read is empty, and a comment in
/// another encoding does not hide the rest.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}

/// The paths in a folder. One that cannot be listed has none.
pub fn entries<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = PathBuf> + use<P> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The file appears whole or not at all.
pub fn replace_file(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let write = || {
        let folder = path.with_file_name("");
        std::fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The driver of a device in `/sys`.
pub fn driver_of(device: &Path) -> Option<String> {
    Some(std::fs::read_link(device.join("driver")).ok()?.file_name()?.to_str()?.into())
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn working_folder() -> Result<PathBuf> {
    std::env::current_dir().context("the current folder is gone")
}
