//! The files that the guest knows, by the numbers that it was given for them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::Statx;
use rustix::io::{Errno, Result};

use crate::fuse::ROOT;
use crate::stat::{Identity, identity, is_file};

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

/// The guest's overlay joins a file's hard links by their number, and expects the same one after it has forgotten them. The
/// time of birth tells a file from an earlier one with its inode.
fn shared_number(status: &Statx) -> Option<u64> {
    let key = (identity(status), status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    let number = || BuildHasherDefault::<DefaultHasher>::new().hash_one(key) | 1 << 63;
    (is_file(status) && status.stx_nlink > 1).then(number)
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
    pub fn look_up(&mut self, path: &Path, status: &Statx) -> Result<u64> {
        let (identity, shared) = (identity(status), shared_number(status));
        let known = shared.or_else(|| self.by_path.get(path.as_os_str()).copied());
        let known = known.and_then(|number| Some((number, self.by_number.get_mut(&number)?)));
        let with_path = |bytes: usize| {
            Some(bytes + path.as_os_str().len()).filter(|it| *it <= MAX_BYTES).ok_or(Errno::NOMEM)
        };
        match known {
            Some((number, node)) if node.identity == identity => {
                // The hard link that was looked up first may be gone.
                if *node.path != *path {
                    self.bytes = with_path(self.bytes - node.path.len())?;
                    node.path = path.as_os_str().into();
                }
                node.lookups = node.lookups.saturating_add(1);
                Ok(number)
            }
            other => {
                self.bytes = with_path(self.bytes + OVERHEAD)?;
                let path = Arc::<OsStr>::from(path.as_os_str());
                let number = shared.filter(|_| other.is_none()).unwrap_or_else(|| {
                    self.made += 1;
                    self.by_path.insert(path.clone(), ROOT + self.made);
                    ROOT + self.made
                });
                self.by_number.insert(number, Node { path, identity, lookups: 1 });
                Ok(number)
            }
        }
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
