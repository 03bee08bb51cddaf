//! The files that the guest knows, by the numbers that it was given for them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use rustix::io::{Errno, Result};

use crate::fuse::ROOT;
use crate::stat::Identity;

/// Enough for two million files. A guest forgets them as its own memory fills.
const MAX_BYTES: usize = 512 << 20;
const OVERHEAD: usize = 192;

struct Node {
    path: Arc<OsStr>,
    identity: Identity,
    lookups: u64,
}

#[derive(Default)]
pub struct Nodes {
    by_number: BTreeMap<u64, Node>,
    by_path: BTreeMap<Arc<OsStr>, u64>,
    made: u64,
    bytes: usize,
}

impl Nodes {
    /// The root has no identity that could change.
    pub fn get(&self, number: u64) -> Result<(&Path, Option<Identity>)> {
        match self.by_number.get(&number) {
            Some(node) => Ok((Path::new(&*node.path), Some(node.identity))),
            None if number == ROOT => Ok((Path::new(""), None)),
            None => Err(Errno::STALE),
        }
    }

    /// Counts one lookup. A file that the host has replaced gets a new number.
    pub fn look_up(&mut self, path: &Path, identity: Identity) -> Result<u64> {
        let known = self
            .by_path
            .get(path.as_os_str())
            .and_then(|number| Some((*number, self.by_number.get_mut(number)?)));
        if let Some((number, node)) = known.filter(|(_, node)| node.identity == identity) {
            node.lookups = node.lookups.saturating_add(1);
            return Ok(number);
        }
        let path = Arc::<OsStr>::from(path.as_os_str());
        self.bytes = Some(self.bytes + OVERHEAD + path.len())
            .filter(|it| *it <= MAX_BYTES)
            .ok_or(Errno::NOMEM)?;
        self.made += 1;
        self.by_path.insert(path.clone(), ROOT + self.made);
        self.by_number.insert(ROOT + self.made, Node { path, identity, lookups: 1 });
        Ok(ROOT + self.made)
    }

    pub fn forget(&mut self, number: u64, lookups: u64) {
        let Some(node) = self.by_number.get_mut(&number) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            self.bytes -= OVERHEAD + node.path.len();
            if self.by_path.get(&node.path) == Some(&number) {
                self.by_path.remove(&node.path);
            }
            self.by_number.remove(&number);
        }
    }
}
