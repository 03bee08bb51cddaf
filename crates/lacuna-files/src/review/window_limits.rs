//! Where a window may have a copy go. The path comes from the desktop process, which a guest may have taken over,
//! and so it is not surely the user's.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lacuna_protocol::folders::FolderListing;
use rustix::fs::Statx;

use super::Review;
use super::item::ReviewItem;
use super::names::resolve;
use super::runs_later::runs_later;
use crate::browsing;

const SYSTEM: [&str; 8] =
    ["/bin", "/boot", "/etc", "/lib", "/lib64", "/sbin", "/usr", "/var/spool"];

impl Review {
    /// `path` has no link in it. The session's own folder and the home folder may lie anywhere.
    fn is_open_to_window(&self, path: &Path) -> bool {
        let home = std::env::home_dir().and_then(|home| resolve(&home).ok());
        let mut own = [Path::new(&self.rules.folder)].into_iter().chain(home.as_deref());
        let rest = own.find_map(|it| path.strip_prefix(it).ok().filter(|_| it.parent().is_some()));
        let rest = rest.unwrap_or(path);
        !SYSTEM.iter().any(|folder| rest.starts_with(folder))
            && !rest.iter().any(|name| name.as_bytes().starts_with(b"."))
    }

    /// `root` is the copy's file, or the folder that gets its files.
    pub(super) fn check_copy_place(&self, root: &Path, is_single: bool) -> io::Result<()> {
        let can_run = runs_later(root) || !is_single && runs_later(&root.join("file"));
        match self.is_for_window && (can_run || !self.is_open_to_window(root)) {
            true => Err(io::Error::other(
                "choose a place that is not hidden, and where nothing runs by itself",
            )),
            false => Ok(()),
        }
    }

    /// A window's copy replaces only what saving the item could, or what this session has saved.
    pub(super) fn check_replacing(
        &self,
        item: &ReviewItem,
        path: &Path,
        old: &Statx,
    ) -> io::Result<()> {
        let is_own = item.path() == path && item.obstacle.is_none();
        match !self.is_for_window || is_own || self.destinations.saved.lock().has(old) {
            true => Ok(()),
            false => Err(io::Error::other("a file of that name exists; choose another name")),
        }
    }

    /// The folders in `folder` that are not hidden, for choosing a copy's place.
    pub(super) fn list_folder(&self, folder: &Path) -> FolderListing {
        if resolve(folder).is_ok_and(|real| self.is_open_to_window(&real)) {
            return browsing::list(folder, false);
        }
        let problem = Some("A copy cannot go to a hidden folder or a system folder.".into());
        FolderListing { problem, ..browsing::without_entries(folder) }
    }
}
