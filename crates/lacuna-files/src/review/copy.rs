//! "Save a copy elsewhere": the changed files in their tree's shape, in a folder of their own.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lacuna_protocol::guest::{ContentChange, PathState, numbered};
use rustix::fs::CWD;

use super::Review;
use super::contents::ContentSource;
use super::folders::{Found, Place};
use super::item::{ItemState, Origin, ReviewItem};
use super::names::{plain_name, resolve};
use super::save::{SaveReport, Saver};
use crate::stat::status;

const FOLDER: &str = "Session changes";

pub enum Copied {
    /// The path has a file, which a second yes replaces. Nothing was written.
    Exists,
    /// The file or the folder that has the copy, and how the saving went.
    Tried(PathBuf, SaveReport),
}

/// Whether it is an empty folder, or nothing.
fn is_free(folder: &Path) -> bool {
    let Ok(mut entries) = folder.read_dir() else { return folder.symlink_metadata().is_err() };
    entries.next().is_none()
}

impl Review {
    /// A single file can get any name. More need a folder.
    pub fn is_single_file(&self, chosen: &[usize]) -> bool {
        matches!(chosen, [index] if matches!(self.items[*index].entry, PathState::File { .. }))
    }

    /// Where the user might want the copy.
    pub fn suggest_copy(&self, chosen: &[usize]) -> PathBuf {
        let name = match chosen {
            [index] if self.is_single_file(chosen) => plain_name(self.items[*index].place.name()),
            _ => FOLDER.into(),
        };
        Path::new(&self.rules.folder).join(name)
    }

    /// The folder whose shape the copy keeps.
    fn top(&self) -> &Path {
        let has_all = |folder: &&Path| {
            self.items.iter().all(|it| it.path().parent().is_some_and(|it| it.starts_with(folder)))
        };
        let above_first = self.items.first().into_iter().flat_map(|it| it.path().ancestors());
        let mut candidates = [Path::new(&self.rules.folder)].into_iter().chain(above_first);
        candidates.find(has_all).unwrap_or("/".as_ref())
    }

    /// Follows the user's own links, and refuses those that this session has saved.
    fn resolve_typed(&self, typed: &Path) -> io::Result<PathBuf> {
        let is_guests = |path: &Path| {
            path.is_symlink()
                && status(CWD, path).is_ok_and(|it| self.destinations.saved.lock().has(&it))
        };
        if typed.components().as_path().ancestors().any(is_guests) {
            return Err(io::Error::other("that leads through a link that the session has made"));
        }
        resolve(typed)
    }

    /// The guest's names never mix with the files of a folder that has some.
    fn folder_for_copy(&mut self, typed: PathBuf) -> PathBuf {
        if let Some((_, folder)) = self.last_copy.as_ref().filter(|(last, _)| *last == typed) {
            return folder.clone();
        }
        let inner = (1..).map(|number| typed.join(numbered(FOLDER.as_ref(), number)));
        let mut candidates = [typed.clone()].into_iter().chain(inner);
        let folder = candidates.find(|it| is_free(it)).unwrap_or(typed.clone());
        self.last_copy.insert((typed, folder)).1.clone()
    }

    pub fn save_copy(
        &mut self,
        chosen: &[usize],
        (typed, may_replace): (&Path, bool),
        contents: &mut dyn ContentSource,
    ) -> io::Result<Copied> {
        let (is_single, mut root) = (self.is_single_file(chosen), self.resolve_typed(typed)?);
        if !is_single {
            root = self.folder_for_copy(root);
        } else if root.is_dir() || typed.as_os_str().as_bytes().ends_with(b"/") {
            root.extend(self.suggest_copy(chosen).file_name());
        }
        self.check_copy_place(&root, is_single)?;
        let (top, mut copies) = (self.top().to_owned(), Vec::new());
        for &index in chosen.iter().filter(|index| self.items[**index].is_unsaved()) {
            let item = &self.items[index];
            let rest = item.path().strip_prefix(&top).unwrap_or(item.place.name().as_ref());
            let place =
                Place::under(&root, if is_single { root.clone() } else { root.join(rest) }, true);
            let found = match is_single.then(|| status(CWD, &root)) {
                Some(Ok(old)) => {
                    self.check_replacing(item, &root, &old)?;
                    if !may_replace {
                        return Ok(Copied::Exists);
                    }
                    Found::Entry(old.into())
                }
                _ => Found::Nothing,
            };
            let mut entry = item.entry.clone();
            if let PathState::File { content, mode, .. } = &mut entry {
                (*content, mode.before) = (ContentChange::Written, None);
            }
            let mut copy =
                ReviewItem { entry, place, found, origin: Origin::Loose, ..item.clone() };
            (copy.has_conflict, copy.source, copy.obstacle) = (false, None, None);
            copies.push((index, copy));
        }
        // A copy has nothing to delete.
        let written =
            copies.iter_mut().map(|it| &mut it.1).filter(|it| it.entry != PathState::Deleted);
        let saver = Saver::new(self, contents, may_replace);
        let report = saver.save_all(written.collect(), self.count_not_saved());
        for (index, copy) in copies {
            self.items[index].state =
                if copy.entry == PathState::Deleted { ItemState::Saved } else { copy.state };
        }
        contents.note_unsaved(self.count_not_saved());
        Ok(Copied::Tried(root, report))
    }
}
