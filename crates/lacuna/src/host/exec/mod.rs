//! `lacuna exec`: what its program gets from this process.

pub mod inherited;
pub mod kernel;
mod variables;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use lacuna_protocol::guest::limits::{self, Limits};
use lacuna_protocol::guest::{AGENT, ExecEnvironment};
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::process::{getegid, geteuid, getgroups, umask};

use super::keyboard::KeyboardLayout;
use super::scratch::ScratchFile;
use super::working_folder;
use crate::config::SessionConfig;

pub const LARGEST_DISK: u64 = 64 << 30;
const BYTES_PER_INODE: u64 = 16 << 10;

static LIMITS: OnceLock<Limits> = OnceLock::new();

/// To be called before Lacuna raises its own.
pub fn remember_limits() {
    LIMITS.get_or_init(Limits::of_this_process);
}

pub fn is_installed(program: impl AsRef<OsStr>) -> bool {
    let (program, folders) =
        (program.as_ref(), env::var_os("PATH").unwrap_or("/bin:/usr/bin".into()));
    match program.as_bytes().contains(&b'/') {
        true => Path::new(program).exists(),
        false => env::split_paths(&folders).any(|folder| folder.join(program).is_file()),
    }
}

/// The program's name, if a session need not start to find that it does not exist.
pub fn missing_program(config: &SessionConfig) -> Option<&OsString> {
    let name = config.exec()?.program.first();
    name.filter(|it| *it != AGENT && config.import.is_empty() && !is_installed(it))
}

pub fn environment(config: &SessionConfig, has_window: bool) -> Result<ExecEnvironment> {
    let mask = umask(Mode::empty());
    umask(mask);
    let layout = || {
        KeyboardLayout::of_host().variables().map(|(name, value)| (name, value.into())).collect()
    };
    let is_root = config.exec().is_some_and(|exec| exec.is_root);
    let mut environment = variables::for_program(env::vars_os(), config, has_window);
    environment.extend(LIMITS.get().map(|it| (limits::VARIABLE.into(), it.to_text().into())));
    Ok(ExecEnvironment {
        user: if is_root { 0 } else { geteuid().as_raw() },
        group: if is_root { 0 } else { getegid().as_raw() },
        groups: getgroups()?.iter().map(|group| group.as_raw()).collect(),
        umask: mask.bits(),
        host_name: OsStr::from_bytes(rustix::system::uname().nodename().to_bytes()).into(),
        folder: working_folder()?.into(),
        environment,
        display: has_window.then(layout),
    })
}

/// The image of an empty file system, no larger than what the scratch file can hold.
pub fn blank_disk(scratch: &ScratchFile) -> Result<File> {
    const SMALLEST: u64 = 16 << 20;
    let file = File::from(memfd_create("lacuna-blank-disk", MemfdFlags::CLOEXEC)?);
    let size = scratch.room()?.clamp(SMALLEST, LARGEST_DISK) / SMALLEST * SMALLEST;
    lacuna_images::format_ext4(&file, size, size / BYTES_PER_INODE).map(|()| file)
}
