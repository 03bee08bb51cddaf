//! One change, as the host would carry it out.

use std::ffi::OsString;
use std::path::Path;

use lacuna_protocol::guest::{ContentChange, ModeChange, PathState};
use rustix::fs::Statx;

use super::folders::{Found, Place};
use super::names::{shown, shown_path, shown_size};
use super::permissions::changed_mode;
use crate::stat::{is_file, is_folder};

/// Why an item in the state [`ItemState::Stale`] is not saved.
pub(super) const STALE: &str = "it has changed in the session since it was listed";

/// Why a change cannot go to its own path.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// This is the list for `--save`, which does not name the path.
    NotNamed,
    Other(String),
}

impl Obstacle {
    pub fn text(&self) -> &str {
        if let Self::Other(text) = self { text } else { "--save does not name it" }
    }
}

/// The host's file that a rename moves.
#[derive(Clone)]
pub(super) struct RenameSource {
    pub place: Place,
    pub status: Box<Statx>,
    /// The host has changed it during the session.
    pub has_conflict: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The session had the host's file or folder, and has changed that.
    InPlace,
    /// It was opened with `lacuna open`.
    Document,
    /// The guest has made it, and has chosen only its name.
    Loose,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ItemState {
    Waiting,
    Saved,
    Failed(String),
    /// The guest's file has changed since it was listed.
    Stale,
}

#[derive(Clone)]
pub struct ReviewItem {
    /// Its index in the guest's list.
    pub(super) index: u32,
    pub(super) entry: PathState,
    pub(super) place: Place,
    pub(super) origin: Origin,
    /// What the host had there when the user was shown the list. A later change by the host is a conflict too.
    pub(super) found: Found,
    /// The host has changed its file during the session.
    pub(super) has_conflict: bool,
    /// The guest's disk has lost writes, so nothing of the host's gives way to any change in this list.
    pub(super) may_be_damaged: bool,
    pub(super) source: Option<RenameSource>,
    /// The name that it would get beside the host's file, if both may be kept.
    pub(super) beside: OsString,
    pub(super) obstacle: Option<Obstacle>,
    /// The digest of the content whose diff the user has seen.
    pub(super) digest: Option<[u8; 32]>,
    pub runs_later: bool,
    /// An untrusted program has left it outside what it was given. It is listed, and not selected.
    pub is_trace: bool,
    pub state: ItemState,
}

impl ReviewItem {
    pub fn path(&self) -> &Path {
        &self.place.path
    }

    pub fn is_unsaved(&self) -> bool {
        matches!(self.state, ItemState::Waiting | ItemState::Failed(_))
    }

    pub(super) fn before(&self) -> Option<&Statx> {
        if let Found::Entry(status) = &self.found { Some(status) } else { None }
    }

    /// Whether the host's file or folder stays what it is, but for its mode.
    pub(super) fn is_mode_only(&self) -> bool {
        self.before().is_some_and(|before| match &self.entry {
            PathState::File { content: ContentChange::Same, .. } => is_file(before),
            PathState::Folder(_) => is_folder(before),
            _ => false,
        })
    }

    /// A rename that needs nothing from the guest.
    pub(super) fn is_plain_rename(&self) -> bool {
        self.source.as_ref().is_some_and(|source| !source.has_conflict)
    }

    /// Whether a file's content is written or deleted, so that there may be a diff.
    pub fn has_text(&self) -> bool {
        match self.entry {
            PathState::File { .. } => !self.is_mode_only() && !self.is_plain_rename(),
            PathState::Deleted => self.before().is_some_and(is_file),
            PathState::Folder(_) | PathState::Link(_) => false,
        }
    }

    pub(super) fn keeps_both(&self, replaces: bool) -> bool {
        let is_written = matches!(self.entry, PathState::File { .. } | PathState::Link(_))
            && !self.is_mode_only();
        let is_protected =
            |before| self.origin != Origin::InPlace && (!replaces || is_folder(before));
        is_written
            && self.before().is_some_and(|before| {
                self.has_conflict || self.may_be_damaged || is_protected(before)
            })
    }

    /// The mode that the host's file has, the one that it would get, and whether the guest's is wider still.
    pub(super) fn modes(&self) -> Option<(u32, u32, bool)> {
        let old = self.source.as_ref().map(|it| &*it.status).or(self.before())?;
        let mode: ModeChange = match self.entry {
            PathState::File { mode, .. } if is_file(old) => mode,
            PathState::Folder(mode) if is_folder(old) => mode,
            _ => return None,
        };
        let (new, is_withheld) = changed_mode(old, mode);
        Some((u32::from(old.stx_mode) & 0o777, new & 0o777, is_withheld))
    }

    pub fn action(&self) -> &'static str {
        match (&self.entry, self.before()) {
            (PathState::Deleted, _) => "deleted",
            _ if self.source.is_some() => "renamed",
            _ if self.is_mode_only() => "mode",
            (_, None) => "new",
            (_, Some(_)) => "changed",
        }
    }

    /// Its path from `folder` on, as text.
    pub fn name(&self, folder: &Path) -> String {
        let is_folder = match self.entry {
            PathState::Deleted => self.before().is_some_and(is_folder),
            _ => matches!(self.entry, PathState::Folder(_)),
        };
        shown(self.path().strip_prefix(folder).unwrap_or(self.path()))
            + if is_folder { "/" } else { "" }
    }

    /// Its size, its target, its old name and its mode, as far as they matter.
    pub fn details(&self) -> String {
        let what = match (&self.entry, &self.source) {
            (_, Some(RenameSource { place: old, .. })) => {
                let near = self.path().parent().and_then(|it| old.path.strip_prefix(it).ok());
                Some(format!("from {}", near.map_or_else(|| shown_path(&old.path), shown)))
            }
            (PathState::File { size, .. }, _) if !self.is_mode_only() => Some(shown_size(*size)),
            (PathState::Link(target), _) => Some(format!("a link to {}", shown(target.as_ref()))),
            _ => None,
        };
        let mode = match (self.modes(), &self.entry) {
            (Some((old, new, _)), _) => (old != new).then(|| format!("{old:o} to {new:o}")),
            (None, PathState::File { mode, .. }) => {
                (mode.now & 0o100 != 0).then(|| "executable".into())
            }
            _ => None,
        };
        Vec::from_iter(what.into_iter().chain(mode)).join(", ")
    }

    /// What the user should know before they save it.
    pub fn warning(&self, replaces: bool) -> Option<String> {
        let later = self.runs_later.then(|| "can run later".to_owned());
        let all = Vec::from_iter(later.into_iter().chain(self.main_warning(replaces)));
        (!all.is_empty()).then(|| all.join("; "))
    }

    fn main_warning(&self, replaces: bool) -> Option<String> {
        let beside = shown(self.beside.as_ref());
        let source_has_conflict = self.source.as_ref().is_some_and(|it| it.has_conflict);
        Some(match (&self.state, &self.obstacle) {
            (ItemState::Failed(cause), _) => format!("not saved: {cause}"),
            (ItemState::Stale, _) => format!("not saved: {STALE}"),
            (_, Some(obstacle)) => format!("only a copy can be saved: {}", obstacle.text()),
            _ if self.may_be_damaged && self.has_text() => {
                "the session's disk has lost writes, so it may be damaged, and no old file goes"
                    .into()
            }
            _ if self.has_conflict && self.keeps_both(replaces) => {
                format!("changed on the host too, so it will be saved as {beside}")
            }
            _ if self.keeps_both(replaces) => {
                format!("will be saved beside the old one, as {beside}")
            }
            _ if self.has_conflict && !self.is_mode_only() || source_has_conflict => {
                "changed on the host too, so the host's file stays".into()
            }
            _ if self.modes().is_some_and(|it| it.2) => {
                "it will not become more widely readable".into()
            }
            _ if self.origin == Origin::Loose && self.before().is_some() => {
                "replaces the host's file".into()
            }
            _ => return None,
        })
    }
}
