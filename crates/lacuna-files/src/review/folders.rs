//! Reaches a path on the host one name at a time. It follows no link, and enters nothing that is hidden.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, Statx, mkdirat, openat};
use rustix::io::Errno;

use crate::listing::{self, Names};
use crate::stat::{Identity, identity, status};

pub const HIDDEN: &str = "it is hidden from the session";

#[derive(Clone)]
pub struct Place {
    /// Absolute, and without `.` or `..`.
    pub path: PathBuf,
    /// The user has named this many of its first folders, so they may be hidden ones.
    pub named: usize,
    /// What is made here is for the user alone to read.
    pub is_private: bool,
}

impl Place {
    /// For a path at or under `named`, which is a file or a folder that the user has chosen.
    pub fn under(named: &Path, path: PathBuf, is_private: bool) -> Self {
        Self { path, named: named.iter().count().saturating_sub(2), is_private }
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The names of its folders, from the root down.
    fn folders(&self) -> impl Iterator<Item = &OsStr> {
        self.path.parent().into_iter().flatten().skip(1)
    }
}

/// What the host has at a place.
#[derive(Clone)]
pub enum Found {
    Nothing,
    /// A file or a link is where one of its folders would be.
    Obstructed,
    Entry(Box<Statx>),
}

pub struct Folders {
    hidden: Vec<PathBuf>,
    /// A bind mount, a hard link or another letter case gives another path to the same file.
    hidden_identities: Vec<Identity>,
    listings: BTreeMap<Identity, Option<Names>>,
}

fn enter(outer: impl AsFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(outer, name, flags, Mode::empty())
}

/// Opens a file or a folder without a new access time, where that is allowed.
pub fn open_to_read(folder: &OwnedFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    openat(folder, name, flags | OFlags::NOATIME, Mode::empty())
        .or_else(|_| openat(folder, name, flags, Mode::empty()))
}

impl Folders {
    pub fn new(hidden: &[OsString]) -> Self {
        let identities =
            hidden.iter().filter_map(|path| status(CWD, path).ok()).map(|it| identity(&it));
        Self {
            hidden: hidden.iter().map(Into::into).collect(),
            hidden_identities: identities.collect(),
            listings: BTreeMap::new(),
        }
    }

    fn check_path(&self, place: &Place) -> io::Result<()> {
        let hides =
            |it: &PathBuf| place.path.starts_with(it) && it.iter().count() - 1 > place.named;
        if self.hidden.iter().any(hides) { Err(io::Error::other(HIDDEN)) } else { Ok(()) }
    }

    /// `depth` counts the folders above it, less the root.
    fn check(&self, status: &Statx, depth: usize, place: &Place) -> io::Result<()> {
        let is_hidden = depth >= place.named && self.hidden_identities.contains(&identity(status));
        if is_hidden { Err(io::Error::other(HIDDEN)) } else { Ok(()) }
    }

    /// Finds what is at the place, by listing each folder. A lookup of a missing name would stay in the kernel's
    /// cache, and the user has not yet said yes to this name.
    pub fn look(&mut self, place: &Place) -> io::Result<Found> {
        self.check_path(place)?;
        let mut folder = enter(CWD, "/".as_ref())?;
        let mut names = place.folders().chain([place.name()]).enumerate().peekable();
        while let Some((depth, name)) = names.next() {
            let list = || open_to_read(&folder, ".".as_ref()).and_then(listing::read).ok();
            let listed = self.listings.entry(identity(&status(&folder, "")?)).or_insert_with(list);
            if listed.as_ref().is_some_and(|it| it.binary_search_by(|it| (**it).cmp(name)).is_err())
            {
                break;
            }
            let found = match status(&folder, name) {
                Err(Errno::NOENT) => break,
                found => found?,
            };
            self.check(&found, depth, place)?;
            if names.peek().is_none() {
                return Ok(Found::Entry(found.into()));
            }
            folder = match enter(&folder, name) {
                Err(Errno::NOTDIR) => return Ok(Found::Obstructed),
                inner => inner?,
            };
        }
        Ok(Found::Nothing)
    }

    /// Opens the folder that has the place. Returns what is at the place too.
    pub fn open(&self, place: &Place, makes_folders: bool) -> io::Result<(OwnedFd, Option<Statx>)> {
        self.check_path(place)?;
        let mut folder = enter(CWD, "/".as_ref())?;
        for (depth, name) in place.folders().enumerate() {
            let inner = match enter(&folder, name) {
                Err(Errno::NOENT) if makes_folders => {
                    let mode = if place.is_private { 0o700 } else { 0o777 };
                    mkdirat(&folder, name, Mode::from_raw_mode(mode))?;
                    enter(&folder, name)
                }
                Err(Errno::NOTDIR) => {
                    return Err(io::Error::other("a file or a link is in the place of its folder"));
                }
                inner => inner,
            };
            folder = inner?;
            self.check(&status(&folder, "")?, depth, place)?;
        }
        let found = match status(&folder, place.name()) {
            Err(Errno::NOENT) => None,
            found => Some(found?),
        };
        found.iter().try_for_each(|it| self.check(it, place.folders().count(), place))?;
        Ok((folder, found))
    }
}
