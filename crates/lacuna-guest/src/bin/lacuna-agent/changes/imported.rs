//! A file or a folder from the host, as it arrived.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::difference::{Difference, Findings, Node, version};

pub struct Import {
    pub root: PathBuf,
    arrived: BTreeMap<PathBuf, Node>,
}

impl Import {
    /// Call it before any program can change the files.
    pub fn record(root: PathBuf) -> io::Result<Self> {
        let (mut pending, mut arrived) = (vec![root.clone()], BTreeMap::new());
        while let Some(path) = pending.pop() {
            let Some(node) = Node::at(&path)? else { continue };
            if node.status.is_dir() {
                for entry in path.read_dir()? {
                    pending.push(entry?.path());
                }
            }
            arrived.insert(path, node.remembered()?);
        }
        Ok(Self { root, arrived })
    }

    /// Finds what has changed in it. If the whole import was removed, that is no change: the host keeps its original.
    pub fn compare(&self, home: &Path, found: &mut Findings) {
        let (mut pending, mut gone) = (vec![self.root.clone()], self.arrived.clone());
        let mut states = Vec::new();
        while let Some(real) = pending.pop() {
            let Some(now) = found.or_count(Node::at(&real)) else { continue };
            if now.status.is_dir() {
                let unlisted = found.unlisted;
                let enters = real == self.root || found.enters(&real, &real);
                if enters {
                    pending.extend(found.names_in(&real).into_iter().map(|name| real.join(name)));
                }
                // What was not looked at is not known to be deleted.
                if !enters || found.unlisted > unlisted {
                    gone.retain(|path, _| !path.starts_with(&real));
                    continue;
                }
            }
            let before = gone.remove(&real);
            if before.as_ref().is_none_or(|it| version(&it.status) != version(&now.status)) {
                states.push((real, before, Some(now)));
            }
        }
        if !gone.contains_key(&self.root) {
            states.extend(gone.into_iter().map(|(real, before)| (real, Some(before), None)));
        }
        for (real, before, now) in states {
            let path = real.strip_prefix(home).unwrap_or(&real);
            found.differences.push(Difference::new(path, real.clone(), &self.root, [before, now]));
        }
    }
}
