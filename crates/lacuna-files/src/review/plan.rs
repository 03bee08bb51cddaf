//! Works out where each change of the guest's list would go, and what the host has there.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use lacuna_protocol::guest::{
    Change, ContentChange, EXPORTS, IMPORTS, PathState, ReviewReason, numbered,
};
use rustix::fs::{FileType, Statx};

use super::destinations::{Destinations, ImportedOriginal, SaveRules};
use super::folders::{Folders, Found, Place};
use super::item::{ItemState, Origin, ReviewItem, is_folder};
use super::names::{is_normal, plain_name};
use super::rows::group_of;
use super::runs_later::runs_later;
use crate::tree::kind;

/// Past so many copies of one name, saving fails.
pub const MAX_COPIES: u32 = 10_000;

pub struct Planner<'a> {
    pub destinations: &'a Destinations,
    pub rules: &'a SaveRules,
    pub originals: &'a [ImportedOriginal],
    pub occasion: ReviewReason,
}

struct Target {
    place: Place,
    origin: Origin,
    /// When the session got the host's file.
    since: Duration,
    /// Not so for an import itself, as opposed to the files in it.
    may_be_removed: bool,
    is_work: bool,
}

/// The first of `a`, `a (2)` and so on that the host lacks.
pub fn free_place(place: &Place, folders: &mut Folders) -> Place {
    let places =
        (1..MAX_COPIES).map(|number| place.path.with_file_name(numbered(place.name(), number)));
    let mut places = places.map(|path| Place { path, ..place.clone() });
    places.find(|it| !matches!(folders.look(it), Ok(Found::Entry(_)))).unwrap_or(place.clone())
}

impl Planner<'_> {
    pub fn plan(&self, changes: Vec<Change>, folders: &mut Folders) -> Vec<ReviewItem> {
        let originals: BTreeMap<_, _> =
            self.originals.iter().rev().map(|it| (&*it.name, it)).collect();
        let is_damaged = |it: &Change| {
            matches!(it.entry, PathState::File { content: ContentChange::MayBeDamaged, .. })
        };
        let may_be_damaged = changes.iter().any(is_damaged);
        let items =
            (0..).zip(changes).filter_map(|(index, it)| self.item(index, it, &originals, folders));
        let mut items: Vec<_> = items.map(|item| ReviewItem { may_be_damaged, ..item }).collect();
        items.sort_by(|first, second| {
            (group_of(first.path()), first.path()).cmp(&(group_of(second.path()), second.path()))
        });
        items
    }

    /// For a path that stands for one of the host's.
    fn own_target(
        &self,
        path: &OsStr,
        is_folder: bool,
        originals: &BTreeMap<&OsStr, &ImportedOriginal>,
    ) -> Option<Target> {
        let path = Some(Path::new(path)).filter(|_| is_normal(path))?;
        if let Some(scope) = self.rules.scope.as_ref().filter(|_| path.is_absolute()) {
            let place = Place { path: path.into(), named: 0, is_private: false };
            let (since, is_work) = (self.rules.started, scope.is_work(path, is_folder));
            return Some(Target {
                place,
                origin: Origin::InPlace,
                since,
                may_be_removed: true,
                is_work,
            });
        }
        let mut names = path.strip_prefix(IMPORTS).ok()?.iter();
        let ImportedOriginal { on_host, sent, is_document, .. } = originals.get(names.next()?)?;
        let (on_host, rest) = (Path::new(on_host), names.as_path());
        let is_inside = rest != Path::new("");
        let keeps_original = *is_document && self.occasion != ReviewReason::Save;
        Some(Target {
            place: Place::under(
                on_host,
                if is_inside { on_host.join(rest) } else { on_host.into() },
                false,
            ),
            origin: if keeps_original { Origin::Document } else { Origin::InPlace },
            since: *sent,
            may_be_removed: is_inside,
            is_work: true,
        })
    }

    /// The guest chooses only names under a plain one, and never writes into a folder that the host had.
    fn loose_target(&self, change: &Change, folders: &mut Folders) -> Target {
        let path = Path::new(&change.path);
        let inside =
            [IMPORTS, EXPORTS].iter().find_map(|it| path.strip_prefix(it).ok()).unwrap_or(path);
        let mut names = inside.iter();
        let (top, rest) =
            match names.next().filter(|_| is_normal(&change.path) && path.is_relative()) {
                Some(top) => (plain_name(top), names.as_path()),
                None => (plain_name(&change.path), Path::new("")),
            };
        let mut place =
            Place { path: Path::new(&self.rules.folder).join(&top), named: 0, is_private: true };
        if rest != Path::new("") || matches!(change.entry, PathState::Folder(_)) {
            let mut saved = self.destinations.saved.lock();
            let folder =
                saved.folders.entry(top).or_insert_with(|| free_place(&place, folders).path);
            place.path = folder.iter().chain(rest).collect();
        }
        Target {
            place,
            origin: Origin::Loose,
            since: Duration::MAX,
            may_be_removed: false,
            is_work: true,
        }
    }

    /// A folder's time tells only of its entries.
    fn has_changed(&self, status: &Statx, since: Duration) -> bool {
        let changed = Duration::new(
            status.stx_ctime.tv_sec.try_into().unwrap_or(0),
            status.stx_ctime.tv_nsec,
        );
        !is_folder(status) && changed > since && !self.destinations.saved.lock().has(status)
    }

    fn is_saved_unasked(&self, path: &Path, is_new_folder: bool) -> bool {
        let mut saved = self.rules.saved_unasked.iter().map(Path::new);
        saved.any(|it| path.starts_with(it) || is_new_folder && it.starts_with(path))
    }

    /// `None` if it would change nothing.
    fn item(
        &self,
        index: u32,
        change: Change,
        originals: &BTreeMap<&OsStr, &ImportedOriginal>,
        folders: &mut Folders,
    ) -> Option<ReviewItem> {
        let makes_folder = matches!(change.entry, PathState::Folder(_));
        let target = self.own_target(&change.path, makes_folder, originals);
        let Target { place, origin, since, may_be_removed, is_work } =
            target.unwrap_or_else(|| self.loose_target(&change, folders));
        let (found, mut obstacle) = match folders.look(&place) {
            Ok(found) => (found, None),
            Err(error) => (Found::Nothing, Some(error.to_string())),
        };
        let before = if let Found::Entry(status) = &found { Some(**status) } else { None };
        if before.is_some_and(|it| {
            !matches!(kind(&it), FileType::RegularFile | FileType::Directory | FileType::Symlink)
        }) {
            obstacle = Some("the host has a socket, a pipe or a device there".into());
        }
        if !is_work
            || !may_be_removed
                && origin != Origin::Loose
                && before.is_some_and(|it| is_folder(&it) != makes_folder)
        {
            obstacle = Some("the session was not given that place".into());
        }
        let mut entry = change.entry;
        if entry == PathState::Deleted
            && (before.is_none() || !may_be_removed || obstacle.is_some())
        {
            return None;
        }
        let mut source = None;
        if let PathState::File { content, .. } = &mut entry {
            if let ContentChange::MovedFrom(old) = content {
                let old = self
                    .own_target(old, false, originals)
                    .filter(|it| it.may_be_removed && it.is_work);
                let is_free = before.is_none() && origin == Origin::InPlace;
                source = old.filter(|_| is_free).and_then(|old| match folders.look(&old.place) {
                    Ok(Found::Entry(it)) if kind(&it) == FileType::RegularFile => {
                        let has_conflict = self.has_changed(&it, old.since);
                        Some((old.place, it, has_conflict))
                    }
                    _ => None,
                });
            }
            if source.is_none() && (*content != ContentChange::Same || origin == Origin::Loose) {
                *content = ContentChange::Written;
            }
        }
        let mut item = ReviewItem {
            index,
            has_conflict: before.is_some_and(|it| self.has_changed(&it, since)),
            runs_later: entry != PathState::Deleted && runs_later(&place.path),
            beside: before
                .map_or_else(OsString::new, |_| free_place(&place, folders).name().into()),
            entry,
            place,
            origin,
            found,
            source,
            obstacle,
            may_be_damaged: false,
            digest: None,
            state: ItemState::Waiting,
        };
        let paths =
            [Some(item.path()), item.source.as_ref().map(|it| PathBuf::as_path(&it.0.path))];
        let is_named = paths
            .into_iter()
            .flatten()
            .all(|it| self.is_saved_unasked(it, makes_folder && before.is_none()));
        if self.occasion == ReviewReason::Save && !is_named {
            item.obstacle = Some(super::save::NOT_NAMED.into());
        }
        let changes_nothing = origin != Origin::InPlace
            || item.modes().is_some_and(|(old, new, wider)| old == new && !wider);
        (!(item.is_mode_only() && changes_nothing)).then_some(item)
    }
}
