//! What the desktop process and the review broker say to each other. It is session data, so nothing has `Debug`.

use std::ffi::OsString;
use std::ops::Range;

use lacuna_protocol::folders::FolderListing;
use lacuna_protocol::guest::{Change, MAX_CHANGES, MAX_LIST_BYTES, ReviewReason};
use serde::{Deserialize, Serialize};

use crate::review::rows::group_of;
use crate::review::{Review, ReviewItem, SaveReport, UnsavedChanges, shown_path};

/// A whole list fits.
pub const MAX_REQUEST: usize = MAX_LIST_BYTES + 64 * MAX_CHANGES;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by a listing, or by [`Reply::Concluded`] if there is nothing to ask about.
    Open(Vec<Change>, ReviewReason),
    List,
    Save {
        chosen: Vec<usize>,
        replaces: bool,
    },
    Copy {
        chosen: Vec<usize>,
        path: OsString,
        may_replace: bool,
    },
    Diff(usize),
    /// Stops one of those three. It has no reply of its own.
    Stop,
    SuggestCopy(Vec<usize>),
    ListFolder(OsString),
    Conclude(UnsavedChanges),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// How many changes are done, and of how many. Another reply follows.
    Progress(usize, usize),
    Listing(Listing),
    Saved(SaveReport),
    Copied(OsString, SaveReport),
    Exists,
    Diff(Vec<String>),
    /// Also whether it is a single file's.
    Suggestion(OsString, bool),
    Folder(FolderListing),
    Concluded,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub items: Vec<ListedItem>,
    pub groups: Vec<ListedGroup>,
    pub has_originals: bool,
}

/// A change, as text to show.
#[derive(Serialize, Deserialize)]
pub struct ListedItem {
    pub action: String,
    /// From its group's folder on.
    pub name: String,
    pub details: String,
    pub path: String,
    /// If old files are kept, and if they are replaced.
    warnings: [Option<String>; 2],
    pub runs_later: bool,
    pub is_trace: bool,
    pub is_unsaved: bool,
}

/// A folder that has unsaved changes.
#[derive(Serialize, Deserialize)]
pub struct ListedGroup {
    pub title: String,
    pub is_repository: bool,
    /// Some of them may be saved already.
    pub items: Range<usize>,
}

impl ListedItem {
    fn of(item: &ReviewItem) -> Self {
        Self {
            action: item.action().into(),
            name: item.name(group_of(item.path())),
            details: item.details(),
            path: shown_path(item.path()),
            warnings: [false, true].map(|replaces| item.warning(replaces)),
            runs_later: item.runs_later,
            is_trace: item.is_trace,
            is_unsaved: item.is_unsaved(),
        }
    }

    pub fn warning(&self, replaces: bool) -> Option<&str> {
        self.warnings[usize::from(replaces)].as_deref()
    }
}

impl Listing {
    pub fn of(review: &Review) -> Self {
        let groups = review.groups(usize::MAX).into_iter().map(|group| ListedGroup {
            title: group.title(),
            is_repository: group.is_repository(),
            items: group.items,
        });
        Self {
            items: review.items.iter().map(ListedItem::of).collect(),
            groups: groups.collect(),
            has_originals: review.has_originals(),
        }
    }
}
