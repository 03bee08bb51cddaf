//! Carries one change out. The host's file gives way only if it is still the one that the user was shown.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::time::{SystemTime, UNIX_EPOCH};

use lacuna_erase::to_usize;
use lacuna_protocol::guest::{ModeChange, PathState};
use rustix::fs::{AtFlags, Mode, OFlags, Statx, mkdirat, openat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::{Failure, Saver, WAITS, refusal};
use crate::review::folders::open_to_read;
use crate::review::item::{Origin, RenameSource, ReviewItem};
use crate::review::new_file::{NewFile, rename_without_replacing, temporary_name, with_free_name};
use crate::review::permissions::{changed_mode, inherit, path_in};
use crate::stat::{identity, is_file, is_folder, status};

fn is_unchanged(shown: Option<&Statx>, now: &Statx) -> bool {
    let times = |it: &Statx| [it.stx_mtime, it.stx_ctime].map(|time| (time.tv_sec, time.tv_nsec));
    shown.is_some_and(|shown| {
        // Replacing one of a file's hard links changes the ctime of the others.
        let compared = if shown.stx_nlink > 1 { 1 } else { 2 };
        identity(shown) == identity(now)
            && (is_folder(now)
                || shown.stx_size == now.stx_size
                    && times(shown)[..compared] == times(now)[..compared])
    })
}

/// Returns whether it is gone.
fn remove_if_empty(folder: &OwnedFd, name: &OsStr) -> io::Result<bool> {
    match unlinkat(folder, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

impl ReviewItem {
    pub(super) fn needs_content(&self) -> bool {
        matches!(self.entry, PathState::File { size: 1.., .. }) && self.has_text()
    }

    fn new_mode(&self, mode: ModeChange) -> u32 {
        mode.now & if self.place.is_private { 0o700 } else { 0o777 }
    }
}

impl Saver<'_> {
    pub(super) fn save_one(&mut self, item: &mut ReviewItem) -> Result<(), Failure> {
        let opened = self.folders.open(&item.place, item.entry != PathState::Deleted);
        if item.entry == PathState::Deleted
            && opened.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
        {
            return Ok(());
        }
        self.report.damaged += usize::from(item.may_be_damaged && item.has_text());
        let ((folder, found), name) = (opened?, item.place.name());
        let saved_as = match (&item.entry, found) {
            (PathState::Deleted, None) => return Ok(()),
            (PathState::Deleted, Some(old)) => return self.delete(item, &folder, &old),
            (PathState::File { mode, .. }, Some(old)) if item.is_mode_only() && is_file(&old) => {
                self.change_mode(&folder, name, *mode)?
            }
            (PathState::Folder(mode), Some(old)) if is_folder(&old) => {
                self.change_mode(&folder, name, *mode)?
            }
            (PathState::Folder(mode), old) => {
                if old.is_some_and(|it| !self.may_remove(item, &it)) {
                    return Err(refusal("the host has a file of that name"));
                }
                old.map(|_| unlinkat(&folder, name, AtFlags::empty())).transpose()?;
                mkdirat(&folder, name, Mode::from_raw_mode(item.new_mode(*mode) | 0o700))?;
                name.into()
            }
            (PathState::Link(target), old) => match self.make_way(item, &folder, old)? {
                true => {
                    let temporary = temporary_name()?;
                    symlinkat(target, &folder, &temporary)?;
                    let renamed = renameat(&folder, &temporary, &folder, name);
                    renamed.inspect_err(|_| _ = unlinkat(&folder, &temporary, AtFlags::empty()))?;
                    name.into()
                }
                false => with_free_name(name, |it| symlinkat(target, &folder, it))?,
            },
            (PathState::File { .. }, old) => self.save_file(item, &folder, old)?,
        };
        let new = status(&folder, &saved_as)?;
        self.destinations.saved.lock().add(&new);
        let volume = (new.stx_dev_major, new.stx_dev_minor);
        if !self.volumes.contains_key(&volume) {
            self.volumes.extend(open_to_read(&folder, ".".as_ref()).map(|it| (volume, it)));
        }
        item.place.path.set_file_name(saved_as);
        Ok(())
    }

    fn may_remove(&self, item: &ReviewItem, old: &Statx) -> bool {
        let is_allowed = item.origin == Origin::InPlace || self.replaces && !is_folder(old);
        is_allowed && !item.has_conflict && !item.may_be_damaged && is_unchanged(item.before(), old)
    }

    /// Clears the way for a new file or link. Returns whether the old one is to be replaced; if not, the name is free
    /// or both are kept.
    fn make_way(
        &mut self,
        item: &ReviewItem,
        folder: &OwnedFd,
        old: Option<Statx>,
    ) -> io::Result<bool> {
        let Some(old) = old else { return Ok(false) };
        let may_remove = self.may_remove(item, &old);
        if may_remove && !is_folder(&old) {
            return Ok(true);
        }
        let is_gone = may_remove && remove_if_empty(folder, item.place.name())?;
        let was_foreseen = !item.has_conflict && item.keeps_both(self.replaces);
        self.report.conflicts += usize::from(!is_gone && !was_foreseen);
        Ok(false)
    }

    fn delete(&mut self, item: &ReviewItem, folder: &OwnedFd, old: &Statx) -> Result<(), Failure> {
        match self.may_remove(item, old) {
            false => self.report.conflicts += usize::from(!item.may_be_damaged),
            true if !is_folder(old) => unlinkat(folder, item.place.name(), AtFlags::empty())?,
            true if remove_if_empty(folder, item.place.name())? => {}
            true if self.report.failed > 0 => return Err(refusal(WAITS)),
            true => self.report.full_folders += 1,
        }
        Ok(())
    }

    /// Returns the name, which stays the same.
    fn change_mode(
        &mut self,
        folder: &OwnedFd,
        name: &OsStr,
        mode: ModeChange,
    ) -> io::Result<OsString> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = openat(folder, name, flags, Mode::empty())?;
        let old = status(&file, "")?;
        let (new, is_withheld) = changed_mode(&old, mode);
        self.report.narrower += usize::from(is_withheld);
        if (new ^ u32::from(old.stx_mode)) & 0o777 != 0 {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            fs::set_permissions(path, Permissions::from_mode(new))?;
        }
        Ok(name.into())
    }

    /// Returns the name that it got.
    fn save_file(
        &mut self,
        item: &ReviewItem,
        folder: &OwnedFd,
        old: Option<Statx>,
    ) -> Result<OsString, Failure> {
        let PathState::File { mode, modified, .. } = item.entry else {
            return Err(refusal("it is no file"));
        };
        let name = item.place.name();
        let mut model = old.map(|it| (path_in(folder, name), it));
        let source =
            item.source.as_ref().and_then(|RenameSource { place, status: shown, has_conflict }| {
                let (outer, now) = self.folders.open(place, false).ok()?;
                Some((outer, place.name(), now?, !has_conflict && is_unchanged(Some(shown), &now?)))
            });
        if let Some((outer, old_name, status, is_as_shown)) = &source {
            if *is_as_shown && rename_without_replacing((outer, old_name), (folder, name)).is_ok() {
                return Ok(self.change_mode(folder, name, mode)?);
            }
            model = Some((path_in(outer, old_name), *status));
        }
        let model = model.filter(|(_, status)| is_file(status));
        let mut new =
            NewFile::create(folder, if model.is_some() { 0o600 } else { item.new_mode(mode) })?;
        self.read_into(item, &new.file).inspect_err(|_| self.fetched = 0)?;
        if let Some((path, status)) = &model {
            inherit((path, status), &new.file, mode)?;
            self.report.narrower += usize::from(changed_mode(status, mode).1);
        }
        let time =
            modified.and_then(|it| UNIX_EPOCH.checked_add(it)).filter(|it| *it < SystemTime::now());
        let _not_the_owner = time.map(|time| new.file.set_modified(time));
        // The transfer may have been long, so it looks again.
        let saved_as = match self.make_way(item, folder, status(folder, name).ok())? {
            true => new.replace(name).map(|()| name.to_owned())?,
            false => with_free_name(name, |it| new.link(it))?,
        };
        match source {
            // Across file systems a rename is a copy.
            Some((outer, old_name, _, true)) => {
                new.file.sync_all()?;
                unlinkat(outer, old_name, AtFlags::empty())?;
            }
            Some(_) => self.report.conflicts += 1,
            None => {}
        }
        Ok(saved_as)
    }

    fn read_into(&mut self, item: &ReviewItem, mut file: &File) -> Result<(), Failure> {
        let PathState::File { size: mut left @ 1.., .. } = item.entry else { return Ok(()) };
        self.begin_reading(item.index)?;
        let (mut buffer, mut hash) =
            (vec![0; to_usize(left.min(64 << 10))], item.digest.map(|_| Sha256::new()));
        while left > 0 {
            let wanted = buffer.len().min(to_usize(left));
            let count @ 1.. = self.contents.read(&mut buffer[..wanted]).map_err(Failure::Fatal)?
            else {
                return Err(Failure::Stale);
            };
            file.write_all(&buffer[..count])?;
            hash.iter_mut().for_each(|it| it.update(&buffer[..count]));
            left -= count as u64;
        }
        match hash.map(|it| it.finalize().into()) == item.digest {
            true => Ok(()),
            false => Err(refusal("the session sent other content than the diff showed")),
        }
    }
}
