//! Carries changes out on the host, in an order that loses nothing if it stops halfway: new files first, then
//! those that replace others, and deletions only once all of those are on the disk.

mod one;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use lacuna_protocol::guest::{MAX_FETCH, PathState, counted, not_saved};
use serde::{Deserialize, Serialize};

use super::Review;
use super::contents::ContentSource;
use super::destinations::Destinations;
use super::folders::{Folders, Found};
use super::item::{ItemState, Obstacle, ReviewItem, STALE};
use crate::stat::is_folder;

/// What came of one try. It names no file, so it can go on standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SaveReport {
    pub saved: usize,
    pub failed: usize,
    /// The cause of the first failure.
    pub cause: Option<String>,
    /// Files that the host has changed too, and that stay.
    pub conflicts: usize,
    /// Changes that replaced and deleted nothing, since the guest's disk has lost writes.
    pub damaged: usize,
    /// Folders that stay, since they are not empty.
    pub full_folders: usize,
    /// Files and folders that stay less widely readable than in the guest.
    pub narrower: usize,
    pub run_later: usize,
}

impl SaveReport {
    /// A sentence for each way in which the host's files are not what the session's were.
    pub fn surprises(&self) -> Vec<String> {
        let cause = self.cause.as_deref().unwrap_or_default();
        let failed = (self.failed > 0).then(|| format!("{}: {cause}", not_saved(self.failed)));
        let damaged = "the session's disk has lost writes, so {} may be damaged; the host's old files are kept";
        let conflicts = "the host has changed {} too, so both versions are kept; the session's has a number in its name";
        let others = [
            (self.damaged, "change", damaged),
            (self.conflicts, "file", conflicts),
            (
                self.full_folders,
                "folder",
                "kept {} that the session deleted, for the other files in it",
            ),
            (self.narrower, "file", "did not make {} more widely readable; use chmod for that"),
        ];
        let others = others.into_iter().filter(|(count, ..)| *count > 0);
        let others = others.map(|(count, noun, text)| text.replace("{}", &counted(count, noun)));
        failed.into_iter().chain(others).collect()
    }
}

enum Failure {
    /// The guest's file has changed since it was listed.
    Stale,
    Own(io::Error),
    /// The others would fail too.
    Fatal(io::Error),
}

const WAITS: &str = "it waits for the changes that failed";

fn refusal(text: &str) -> Failure {
    Failure::Own(io::Error::other(text))
}

impl<E: Into<io::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::Fatal(error),
            _ => Self::Own(error),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Create,
    Replace,
    Delete,
    /// What takes the place of something of another kind, and all that is in it.
    AfterDeleting,
}

fn phase(item: &ReviewItem) -> Phase {
    match (&item.entry, &item.found) {
        (PathState::Deleted, _) => Phase::Delete,
        (_, Found::Nothing) => Phase::Create,
        (entry, Found::Entry(old)) if is_folder(old) == matches!(entry, PathState::Folder(_)) => {
            Phase::Replace
        }
        _ => Phase::AfterDeleting,
    }
}

pub(super) struct Saver<'a> {
    destinations: &'a Destinations,
    folders: &'a Folders,
    contents: &'a mut dyn ContentSource,
    replaces: bool,
    /// The files whose contents are still needed, in order. The first `fetched` are on their way.
    wanted: VecDeque<u32>,
    fetched: usize,
    /// A folder on each file system that has new files.
    volumes: BTreeMap<(u32, u32), OwnedFd>,
    report: SaveReport,
}

impl<'a> Saver<'a> {
    pub fn new(review: &'a Review, contents: &'a mut dyn ContentSource, replaces: bool) -> Self {
        let (wanted, fetched, volumes, report) = Default::default();
        let Review { destinations, folders, .. } = review;
        Self { destinations, folders, contents, replaces, wanted, fetched, volumes, report }
    }

    /// Asks for the next files together, since each request costs a round trip to the guest.
    fn begin_reading(&mut self, index: u32) -> Result<(), Failure> {
        match self.wanted.iter().position(|it| *it == index) {
            Some(0) => {}
            Some(skipped) => (_, self.fetched) = (self.wanted.drain(..skipped).count(), 0),
            None => ((), self.fetched) = (self.wanted.push_front(index), 0),
        }
        if self.fetched == 0 {
            let indices: Vec<_> = self.wanted.iter().take(MAX_FETCH).copied().collect();
            self.contents.fetch(&indices).map_err(Failure::Fatal)?;
            self.fetched = indices.len();
        }
        self.wanted.pop_front();
        self.fetched -= 1;
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(std::mem::take(&mut self.volumes).into_values().try_for_each(rustix::fs::syncfs)?)
    }

    fn fail(&mut self, item: &mut ReviewItem, state: ItemState) {
        let cause = if let ItemState::Failed(cause) = &state { cause } else { STALE };
        self.report.cause.get_or_insert_with(|| cause.into());
        self.report.failed += 1;
        item.state = state;
    }

    /// Saves the items, and sets the state of each. `unsaved` counts the whole review's unsaved changes, these included.
    pub fn save_all(mut self, mut items: Vec<&mut ReviewItem>, mut unsaved: usize) -> SaveReport {
        items.sort_by(|first, second| {
            let order = first.path().cmp(second.path());
            // A folder is deleted after its entries.
            let order = if phase(first) == Phase::Delete { order.reverse() } else { order };
            phase(first).cmp(&phase(second)).then(order)
        });
        let needed = items.iter().filter(|it| it.obstacle.is_none() && it.needs_content());
        self.wanted = needed.map(|it| it.index).collect();
        let mut fatal = None::<String>;
        let mut has_lost_file = false;
        let all = items.len();
        for (done, item) in items.iter_mut().enumerate() {
            if let Some(obstacle) = item.obstacle.clone() {
                has_lost_file = true;
                self.fail(item, ItemState::Failed(obstacle.text().into()));
                continue;
            }
            let deletes = phase(item) >= Phase::Delete;
            let ready = self.contents.advance(done, all, unsaved);
            let ready = ready.and_then(|()| if deletes { self.sync() } else { Ok(()) });
            let outcome = match (&fatal, ready) {
                (Some(cause), _) => Err(refusal(cause)),
                (None, Err(error)) => Err(Failure::Fatal(error)),
                _ if deletes && has_lost_file => Err(refusal(WAITS)),
                _ => self.save_one(item),
            };
            has_lost_file |= outcome.is_err() && !deletes;
            unsaved = unsaved.saturating_sub(outcome.is_ok().into());
            match outcome {
                Ok(()) => item.state = ItemState::Saved,
                Err(Failure::Stale) => self.fail(item, ItemState::Stale),
                Err(Failure::Own(error)) => self.fail(item, ItemState::Failed(error.to_string())),
                Err(Failure::Fatal(error)) => {
                    self.fail(item, ItemState::Failed(fatal.insert(error.to_string()).clone()))
                }
            }
        }
        let synced = self.sync();
        for item in items.into_iter().filter(|it| it.state == ItemState::Saved) {
            if let Some(error) = synced.as_ref().err().filter(|_| item.needs_content()) {
                self.fail(item, ItemState::Failed(error.to_string()));
            } else {
                self.report.saved += 1;
                self.report.run_later += usize::from(item.runs_later);
            }
        }
        self.report
    }
}

impl Review {
    /// Saves these items at their own paths. A new folder is saved with whatever is chosen in it.
    pub fn save(&mut self, chosen: &[usize], contents: &mut dyn ContentSource) -> SaveReport {
        let unsaved = self.count_not_saved();
        let mut items = std::mem::take(&mut self.items);
        let mut is_chosen = vec![false; items.len()];
        chosen.iter().for_each(|index| is_chosen[*index] = true);
        let written =
            chosen.iter().map(|index| &items[*index]).filter(|it| it.entry != PathState::Deleted);
        let folders: BTreeSet<_> = written.flat_map(|it| it.path().ancestors()).collect();
        for (item, is_chosen) in items.iter().zip(&mut is_chosen) {
            *is_chosen |= matches!(item.entry, PathState::Folder(_))
                && !item.is_mode_only()
                && folders.contains(item.path());
        }
        let picked =
            items.iter_mut().zip(is_chosen).filter(|(it, chosen)| *chosen && it.is_unsaved());
        let report = Saver::new(self, contents, self.replaces)
            .save_all(picked.map(|it| it.0).collect(), unsaved);
        self.items = items;
        contents.note_unsaved(self.count_not_saved());
        report
    }

    /// For `--save`. The guest lists what it takes to be named, which can be more than is.
    pub fn save_named(&mut self, contents: &mut dyn ContentSource) -> SaveReport {
        let is_named = |index: &usize| self.items[*index].obstacle != Some(Obstacle::NotNamed);
        self.save(&Vec::from_iter(self.unsaved().into_iter().filter(is_named)), contents)
    }
}
