//! How the agent describes what a session has changed. It is session data, so nothing here has `Debug`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The limits of one list. The agent puts any other changes in the next one.
pub const MAX_CHANGES: usize = 250_000;
pub const MAX_LIST_BYTES: usize = 64 << 20;
/// A change has two paths at most, and must fit one record of the window's stream.
pub const MAX_PATH: usize = 4000;
/// The most files whose contents one request asks for.
pub const MAX_FETCH: usize = 256;
pub const MAX_FILE_NAME: usize = 255;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Under `lacuna exec`, an absolute path is the host's own. A relative one is in the guest's home folder.
    pub path: OsString,
    pub entry: PathState,
}

/// What the path has now.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathState {
    File { size: u64, mode: ModeChange, modified: Option<Duration>, content: ContentChange },
    Folder(ModeChange),
    Link(OsString),
    Deleted,
}

/// Permission bits as the guest sees them, which are not always the host's. So the host applies the difference.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModeChange {
    pub before: Option<u32>,
    pub now: u32,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContentChange {
    Written,
    /// Only the mode has changed.
    Same,
    /// The file was renamed from this path.
    MovedFrom(OsString),
    /// It is written, but the guest's disk has lost some writes.
    MayBeDamaged,
}

/// Why the agent has made a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReviewReason {
    /// `~/Host` or `lacuna-agent offer`. The session goes on.
    Offer,
    /// The changes that `--save` names.
    Save,
    /// The session is ending, and what is not saved now is lost.
    End,
    /// The user has asked to save now. The session goes on, and what is not saved is listed again later.
    Requested,
}

impl Change {
    /// A file that the guest has made, of which only the name and the size are known.
    pub fn new_file(path: OsString, size: u64) -> Self {
        let mode = ModeChange { before: None, now: 0o600 };
        Self {
            path,
            entry: PathState::File { size, mode, modified: None, content: ContentChange::Written },
        }
    }

    /// A link's target, or a renamed file's old path.
    fn other_path(&self) -> &OsStr {
        match &self.entry {
            PathState::Link(path)
            | PathState::File { content: ContentChange::MovedFrom(path), .. } => path,
            _ => OsStr::new(""),
        }
    }

    pub fn is_too_long(&self) -> bool {
        self.path.len().max(self.other_path().len()) > MAX_PATH
    }

    /// Counts toward [`MAX_LIST_BYTES`].
    pub fn path_bytes(&self) -> usize {
        self.path.len() + self.other_path().len()
    }

    /// The size of a file's content.
    pub fn size(&self) -> Option<u64> {
        if let PathState::File { size, .. } = self.entry { Some(size) } else { None }
    }
}

/// A list as it arrives from another process, which may be hostile.
#[derive(Default)]
pub struct ChangeList {
    changes: Vec<Change>,
    bytes: usize,
}

impl ChangeList {
    /// Returns whether it is within the limits, and so was added.
    pub fn push(&mut self, change: Change) -> bool {
        let bytes = self.bytes + change.path_bytes();
        let fits =
            !change.is_too_long() && self.changes.len() < MAX_CHANGES && bytes <= MAX_LIST_BYTES;
        if fits {
            self.bytes = bytes;
            self.changes.push(change);
        }
        fits
    }

    pub fn take(&mut self) -> Vec<Change> {
        std::mem::take(self).changes
    }
}

/// As in "1 change" and "3 changes".
pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// How each message about lost work begins.
pub fn not_saved(changes: usize) -> String {
    let verb = if changes == 1 { "was" } else { "were" };
    format!("{} {verb} not saved", counted(changes, "change"))
}

/// The name for one more copy: `a.pdf`, `a (2).pdf`, and so on. A long one is shortened to fit.
pub fn numbered(name: &OsStr, number: u32) -> OsString {
    let path = Path::new(name);
    let Some(stem) = path.file_stem().filter(|_| number > 1) else { return name.into() };
    let (stem, extension) = name.as_bytes().split_at(stem.len());
    let number = format!(" ({number})");
    let mut len = stem.len().min(MAX_FILE_NAME.saturating_sub(number.len() + extension.len()));
    // A letter of UTF-8 stays whole.
    while len > 0 && stem.get(len).is_some_and(|byte| byte & 0xc0 == 0x80) {
        len -= 1;
    }
    OsStr::from_bytes(&[&stem[..len], number.as_bytes(), extension].concat()).into()
}

#[cfg(test)]
mod tests {
    use super::numbered;

    #[test]
    fn a_second_copy_keeps_its_extension_and_fits_a_folder() {
        let names = [("a.b.pdf", 1), ("a.b.pdf", 2), (".rc", 3)]
            .map(|(name, number)| numbered(name.as_ref(), number));
        assert_eq!(names, ["a.b.pdf", "a.b (2).pdf", ".rc (3)"]);
        let long = numbered(format!("{}.pdf", "é".repeat(125)).as_ref(), 2);
        assert_eq!(long, *format!("{} (2).pdf", "é".repeat(123)));
    }
}
