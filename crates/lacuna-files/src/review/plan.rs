//! Works out where each change of the guest's list would go, and what the host has there.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use lacuna_protocol::guest::{
    Change, ContentChange, EXPORTS, IMPORTS, PathState, ReviewReason, numbered,
};
use rustix::fs::Statx;

use super::destinations::{Destinations, ImportedOriginal, SaveRules};
use super::folders::{Folders, Found, Place};
use super::item::{ItemState, Obstacle, Origin, RenameSource, ReviewItem};
use super::names::{is_normal, plain_name};
use super::new_file::MAX_COPIES;
use super::rows::group_of;
use super::runs_later::runs_later;
use crate::stat::{is_file, is_folder, is_special};

struct Planner<'a> {
    destinations: &'a Destinations,
    rules: &'a SaveRules,
    originals: BTreeMap<&'a OsStr, &'a ImportedOriginal>,
    folders: &'a mut Folders,
    reason: ReviewReason,
    may_be_damaged: bool,
}

/// Where a path of the guest's leads on the host, and what the session may do there.
struct Target {
    place: Place,
    origin: Origin,
    /// When the session got the host's file.
    since: Duration,
    /// An imported file or folder is never removed, though the files in such a folder may be.
    may_be_removed: bool,
    is_work: bool,
}

/// Returns an item for each change that would do something, sorted by folder.
pub fn plan(
    changes: Vec<Change>,
    reason: ReviewReason,
    destinations: &Destinations,
    rules: &SaveRules,
    originals: &[ImportedOriginal],
    folders: &mut Folders,
) -> Vec<ReviewItem> {
    let originals = originals.iter().rev().map(|it| (&*it.name, it)).collect();
    let may_be_damaged = changes
        .iter()
        .any(|it| matches!(it.entry, PathState::File { content: ContentChange::MayBeDamaged, .. }));
    let mut planner = Planner { destinations, rules, originals, folders, reason, may_be_damaged };
    let items = (0..).zip(changes).filter_map(|(index, change)| planner.item(index, change));
    let mut items = Vec::from_iter(items);
    items.sort_by(|a, b| (group_of(a.path()), a.path()).cmp(&(group_of(b.path()), b.path())));
    items
}

/// The first of `a`, `a (2)` and so on that the host lacks.
fn free_place(place: &Place, folders: &mut Folders) -> Place {
    let paths = (1..MAX_COPIES).map(|it| place.path.with_file_name(numbered(place.name(), it)));
    let mut places = paths.map(|path| Place { path, ..place.clone() });
    places.find(|it| !matches!(folders.look(it), Ok(Found::Entry(_)))).unwrap_or(place.clone())
}

impl Target {
    /// `before` is what the host has there.
    fn obstacle(&self, before: Option<&Statx>, makes_folder: bool) -> Option<&'static str> {
        let changes_kind = before.is_some_and(|it| is_folder(it) != makes_folder);
        if !self.is_work || changes_kind && !self.may_be_removed && self.origin != Origin::Loose {
            return Some("the session was not given that place");
        }
        before.is_some_and(is_special).then_some("the host has a socket, a pipe or a device there")
    }
}

impl Planner<'_> {
    /// The way to a shown path leads through hidden folders.
    fn place(&self, path: PathBuf, is_private: bool) -> Place {
        let around = self.rules.shown.iter().map(Path::new).filter(|it| path.starts_with(it));
        let nearest = around.max_by_key(|it| it.iter().count()).unwrap_or("/".as_ref());
        Place::under(nearest, path, is_private)
    }

    /// For a path that stands for one of the host's: under `lacuna exec`, or in an import.
    fn own_target(&self, path: &OsStr, is_folder: bool) -> Option<Target> {
        let path = Some(Path::new(path)).filter(|_| is_normal(path))?;
        if let Some(scope) = self.rules.scope.as_ref().filter(|_| path.is_absolute()) {
            let place = self.place(path.into(), false);
            let is_work = scope.is_work(path, is_folder);
            let since = self.rules.started;
            return Some(Target {
                place,
                origin: Origin::InPlace,
                since,
                may_be_removed: true,
                is_work,
            });
        }
        let mut names = path.strip_prefix(IMPORTS).ok()?.iter();
        let original = self.originals.get(names.next()?)?;
        let on_host = Path::new(&original.on_host);
        let keeps_original = original.is_document && self.reason != ReviewReason::Save;
        Some(Target {
            may_be_removed: names.clone().next().is_some(),
            place: Place::under(on_host, on_host.iter().chain(names).collect(), false),
            origin: if keeps_original { Origin::Document } else { Origin::InPlace },
            since: original.sent,
            is_work: true,
        })
    }

    /// For a file that the host has no original of. It goes under a plain name in the user's folder, and never into
    /// a subfolder that the host already had.
    fn loose_target(&mut self, change: &Change) -> Target {
        let path = Path::new(&change.path);
        let inside = [IMPORTS, EXPORTS].iter().find_map(|it| path.strip_prefix(it).ok());
        let mut names = inside.unwrap_or(path).iter();
        let is_plain = is_normal(&change.path) && path.is_relative();
        let (top, rest) = match names.next().filter(|_| is_plain) {
            Some(top) => (plain_name(top), names.as_path()),
            None => (plain_name(&change.path), Path::new("")),
        };
        let path = Path::new(&self.rules.folder).join(&top);
        let mut place = self.place(path, true);
        if rest != Path::new("") || matches!(change.entry, PathState::Folder(_)) {
            let mut saved = self.destinations.saved.lock();
            let make = || free_place(&place, self.folders).path;
            place.path = saved.folders.entry(top).or_insert_with(make).iter().chain(rest).collect();
        }
        let since = Duration::MAX;
        Target { place, origin: Origin::Loose, since, may_be_removed: false, is_work: true }
    }

    /// Whether the host has changed the file since then. A folder's time tells only of its entries.
    fn has_changed(&self, status: &Statx, since: Duration) -> bool {
        let time = status.stx_ctime;
        let changed = Duration::new(time.tv_sec.try_into().unwrap_or(0), time.tv_nsec);
        !is_folder(status) && changed > since && !self.destinations.saved.lock().has(status)
    }

    /// Whether `--save` names each path that the item touches. A new folder on the way to a named path counts too.
    fn is_named(&self, item: &ReviewItem) -> bool {
        let is_new_folder = matches!(item.entry, PathState::Folder(_)) && item.before().is_none();
        let mut places = [&item.place].into_iter().chain(item.source.as_ref().map(|it| &it.place));
        places.all(|Place { path, .. }| {
            let mut named = self.rules.saved_unasked.iter().map(Path::new);
            named.any(|it| path.starts_with(it) || is_new_folder && it.starts_with(path))
        })
    }

    /// `None` unless the host has a file at the old path, and the session may remove that.
    fn rename_source(&mut self, old_path: &OsStr) -> Option<RenameSource> {
        let old = self.own_target(old_path, false).filter(|it| it.may_be_removed && it.is_work)?;
        let Ok(Found::Entry(status)) = self.folders.look(&old.place) else { return None };
        let has_conflict = self.has_changed(&status, old.since);
        is_file(&status).then_some(RenameSource { place: old.place, status, has_conflict })
    }

    /// Accepts a rename that the host can repeat. Any other content that the host lacks must come from the guest.
    fn settle_content(&mut self, item: &mut ReviewItem) {
        let is_free = item.before().is_none() && item.origin == Origin::InPlace;
        let PathState::File { content, .. } = &mut item.entry else { return };
        if let (ContentChange::MovedFrom(old_path), true) = (&*content, is_free) {
            item.source = self.rename_source(old_path);
        }
        let is_on_host = *content == ContentChange::Same && item.origin != Origin::Loose;
        if item.source.is_none() && !is_on_host {
            *content = ContentChange::Written;
        }
    }

    /// `None` if the change would do nothing.
    fn item(&mut self, index: u32, change: Change) -> Option<ReviewItem> {
        let makes_folder = matches!(change.entry, PathState::Folder(_));
        let target = self.own_target(&change.path, makes_folder);
        let target = target.unwrap_or_else(|| self.loose_target(&change));
        let found = self.folders.look(&target.place);
        let before = if let Ok(Found::Entry(status)) = &found { Some(&**status) } else { None };
        let obstacle = target.obstacle(before, makes_folder).map(String::from);
        let obstacle = obstacle.or(found.as_ref().err().map(ToString::to_string));
        let deletes = change.entry == PathState::Deleted;
        if deletes && (before.is_none() || !target.may_be_removed || obstacle.is_some()) {
            return None;
        }
        let mut item = ReviewItem {
            index,
            has_conflict: before.is_some_and(|it| self.has_changed(it, target.since)),
            runs_later: !deletes && runs_later(&target.place.path),
            is_trace: self.rules.lists_traces && obstacle.is_some(),
            entry: change.entry,
            place: target.place,
            origin: target.origin,
            found: found.unwrap_or(Found::Nothing),
            source: None,
            beside: OsString::new(),
            obstacle: obstacle.map(Obstacle::Other),
            may_be_damaged: self.may_be_damaged,
            digest: None,
            state: ItemState::Waiting,
        };
        self.settle_content(&mut item);
        if item.keeps_both(false) {
            item.beside = free_place(&item.place, self.folders).name().into();
        }
        if self.reason == ReviewReason::Save && !self.is_named(&item) {
            item.obstacle = Some(Obstacle::NotNamed);
        }
        let keeps_mode = item.modes().is_some_and(|(old, new, wider)| old == new && !wider);
        let does_nothing = item.is_mode_only() && (keeps_mode || item.origin != Origin::InPlace);
        (!does_nothing).then_some(item)
    }
}
