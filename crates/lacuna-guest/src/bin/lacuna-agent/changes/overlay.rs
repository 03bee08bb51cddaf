//! Under `lacuna exec`, the overlay's upper layer shows where to compare the guest's files with the host's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::difference::{Difference, Findings, Node, Version, version};
use crate::exec::{LOWER, UPPER};

pub struct OverlaySearch {
    pub merged: PathBuf,
    pub upper: PathBuf,
    pub lower: PathBuf,
    /// Whether this folder of the upper layer has taken the place of the lower one, and is not merged with it.
    pub is_replacement: fn(&Path) -> bool,
}

fn has_overlay_attribute(folder: &Path) -> bool {
    ["trusted.overlay.opaque", "trusted.overlay.redirect"]
        .iter()
        .any(|name| rustix::fs::lgetxattr(folder, *name, &mut [0_u8; 0]).is_ok())
}

fn within(layer: &Path, path: &Path) -> PathBuf {
    layer.join(path.strip_prefix("/").unwrap_or(path))
}

/// A folder whose entries are still to be compared.
struct Folder {
    path: PathBuf,
    existed: bool,
    exists: bool,
    /// Entries can differ without being in the upper layer, as after the folder was renamed.
    is_replaced: bool,
}

impl OverlaySearch {
    pub fn of_exec() -> Self {
        let (upper, lower) = (UPPER.into(), LOWER.into());
        Self { merged: "/".into(), upper, lower, is_replacement: has_overlay_attribute }
    }

    /// All that the upper layer has, as the guest sees it.
    pub fn written(&self) -> Vec<(PathBuf, Option<Version>)> {
        let (mut pending, mut written) = (vec![PathBuf::from("/")], Vec::new());
        while let Some(path) = pending.pop() {
            let Ok(status) = within(&self.merged, &path).symlink_metadata() else { continue };
            let entries =
                status.is_dir().then(|| within(&self.upper, &path).read_dir().ok()).flatten();
            let entries = entries.into_iter().flatten().flatten();
            pending.extend(entries.map(|it| path.join(it.file_name())));
            written.push((within(&self.merged, &path), Some(version(&status))));
        }
        written
    }

    /// Counts the host's files that were written through a hard link that is gone now. Only the overlay's index has the
    /// new content, and it does not know the other links' names.
    pub(super) fn count_nameless(&self) -> std::io::Result<u64> {
        let index = self.upper.with_file_name(crate::exec::WORK).join("index");
        let start = index.metadata()?.created()?;
        let files = index.read_dir()?.filter_map(|it| it.ok()?.metadata().ok());
        let is_written = |it: &std::fs::Metadata| it.modified().is_ok_and(|time| time >= start);
        Ok(files.filter(|it| it.is_file() && it.nlink() == 1 && is_written(it)).count() as u64)
    }

    pub fn compare(&self, skipped: &[PathBuf], found: &mut Findings) {
        found.unlisted += self.count_nameless().unwrap_or(0);
        let mut pending =
            vec![Folder { path: "/".into(), existed: true, exists: true, is_replaced: false }];
        while let Some(folder) = pending.pop() {
            let layers = match folder.is_replaced {
                true => [(&self.merged, folder.exists), (&self.lower, folder.existed)],
                false => [(&self.upper, true), (&self.lower, false)],
            };
            let mut names = std::collections::BTreeSet::new();
            for (layer, _) in layers.into_iter().filter(|(_, has_it)| *has_it) {
                names.append(&mut found.names_in(&within(layer, &folder.path)));
            }
            let paths = names.into_iter().map(|name| folder.path.join(name));
            for path in paths.filter(|path| !skipped.contains(path)) {
                let outcome = self.compare_entry(&folder, path, found);
                pending.extend(found.or_count(outcome));
            }
        }
    }

    /// Returns the entry if it is a folder whose own entries must be compared.
    fn compare_entry(
        &self,
        outer: &Folder,
        path: PathBuf,
        found: &mut Findings,
    ) -> std::io::Result<Option<Folder>> {
        let (real, lower) = (within(&self.merged, &path), within(&self.lower, &path));
        // What was a link or a file has no entries, whatever a path through it would find.
        let now = outer.exists.then(|| Node::at(&real)).transpose()?.flatten();
        let before = outer.existed.then(|| Node::at(&lower)).transpose()?.flatten();
        let [existed, exists] =
            [&before, &now].map(|node| node.iter().any(|it| it.status.is_dir()));
        // A folder that is deleted takes its caches with it.
        let is_folder = existed || exists;
        if is_folder && outer.exists && !found.enters(&path, if exists { &real } else { &lower }) {
            return Ok(None);
        }
        if found.scope.is_work(&path, is_folder) {
            found.differences.push(Difference::new(&path, real, "/".as_ref(), [before, now]));
        }
        let is_replaced = outer.is_replaced
            || existed != exists
            || (self.is_replacement)(&within(&self.upper, &path));
        Ok(is_folder.then_some(Folder { path, existed, exists, is_replaced }))
    }
}
