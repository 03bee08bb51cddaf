//! A file that has no name until it is whole.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use lacuna_protocol::guest::numbered;
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, RenameFlags, linkat, openat, renameat, renameat_with, unlinkat,
};
use rustix::io::{Errno, Result};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::stat::status;

/// Past so many copies of one name, saving fails.
pub const MAX_COPIES: u32 = 10_000;

/// What the name of a file begins with, while it needs one and is not whole.
pub const TEMPORARY_PREFIX: &str = ".lacuna-";

pub fn temporary_name() -> Result<OsString> {
    let mut random = [0; 8];
    getrandom(&mut random, GetRandomFlags::empty())?;
    Ok(format!("{TEMPORARY_PREFIX}{:x}", u64::from_ne_bytes(random)).into())
}

/// Makes something under the first of `a`, `a (2)` and so on that is free, and returns that name.
pub fn with_free_name(
    name: &OsStr,
    mut make: impl FnMut(&OsStr) -> Result<()>,
) -> Result<OsString> {
    let mut outcomes =
        (1..MAX_COPIES).map(|number| numbered(name, number)).map(|it| make(&it).map(|()| it));
    outcomes.find(|it| *it != Err(Errno::EXIST)).unwrap_or(Err(Errno::EXIST))
}

/// NFS and many FUSE file systems lack `RENAME_NOREPLACE`, so there it looks first.
pub fn rename_without_replacing(from: (&OwnedFd, &OsStr), to: (&OwnedFd, &OsStr)) -> Result<()> {
    match renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL) if status(to.0, to.1).is_ok() => Err(Errno::EXIST),
        Err(Errno::INVAL) => renameat(from.0, from.1, to.0, to.1),
        outcome => outcome,
    }
}

/// Dropping it leaves nothing, unless it was given its name.
pub struct NewFile<'a> {
    pub file: File,
    folder: &'a OwnedFd,
    /// Its temporary name: on a file system without `O_TMPFILE`, such as FAT, and for a moment before it replaces a
    /// file.
    temporary: Option<OsString>,
}

impl<'a> NewFile<'a> {
    pub fn create(folder: &'a OwnedFd, mode: u32) -> io::Result<Self> {
        let (flags, mode) = (OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(mode));
        let (file, temporary) = match openat(folder, ".", flags | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP) => {
                let name = temporary_name()?;
                (openat(folder, &name, flags | OFlags::CREATE | OFlags::EXCL, mode)?, Some(name))
            }
            file => (file?, None),
        };
        Ok(Self { file: file.into(), folder, temporary })
    }

    /// It fails with `EEXIST` if the name is taken.
    pub fn link(&mut self, name: &OsStr) -> Result<()> {
        let unnamed = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        match &self.temporary {
            Some(temporary) => {
                rename_without_replacing((self.folder, temporary), (self.folder, name))?
            }
            None => linkat(CWD, unnamed, self.folder, name, AtFlags::SYMLINK_FOLLOW)?,
        }
        self.temporary = None;
        Ok(())
    }

    /// The old file goes only once the new one is on the disk.
    pub fn replace(&mut self, name: &OsStr) -> io::Result<()> {
        self.file.sync_all()?;
        let temporary = match self.temporary.clone() {
            Some(temporary) => temporary,
            None => temporary_name().and_then(|it| self.link(&it).map(|()| it))?,
        };
        renameat(self.folder, &*self.temporary.insert(temporary), self.folder, name)?;
        self.temporary = None;
        Ok(())
    }
}

impl Drop for NewFile<'_> {
    fn drop(&mut self) {
        let _ = self.temporary.take().map(|name| unlinkat(self.folder, name, AtFlags::empty()));
    }
}
