//! The files in the guest's own home folder that were written during the session. The host has no original
//! of them, so each is new.

use std::path::{Path, PathBuf};

use lacuna_guest::layout::{EXPORTS, IMPORTS};

use super::changed_at;
use super::difference::{Difference, Findings, Node};

pub struct NewFiles<'a> {
    pub home: &'a Path,
    pub since: (i64, i64),
    pub skipped: &'a [PathBuf],
}

impl NewFiles<'_> {
    pub fn search(&self, top: &Path, found: &mut Findings) {
        let mut pending = vec![top.to_owned()];
        while let Some(real) = pending.pop() {
            let Some(node) = found.or_count(Node::at(&real)) else { continue };
            let path = real.strip_prefix(self.home).unwrap_or(&real).to_owned();
            let is_folder = node.status.is_dir();
            if self.skipped.contains(&real) || is_folder && !found.enters(&real, &real) {
                continue;
            }
            let mut has_entries = false;
            if is_folder {
                let names = found.names_in(&real);
                has_entries = !names.is_empty();
                pending.extend(names.into_iter().map(|name| real.join(name)));
            }
            // A folder comes with its files. Desktops make empty ones in the home folder, such as `Desktop`.
            let is_implied = has_entries || is_folder && path.iter().count() < 2;
            let is_exchanged = path.starts_with(IMPORTS) || path.starts_with(EXPORTS);
            if changed_at(&node.status) >= self.since
                && !is_implied
                && (is_exchanged || found.scope.is_work(&real, is_folder))
            {
                found.differences.push(Difference::new(&path, real, self.home, [None, Some(node)]));
            }
        }
    }
}
