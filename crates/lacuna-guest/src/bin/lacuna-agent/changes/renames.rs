//! A deleted file and a new one with the same content are one rename.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::difference::{Difference, Node};

/// Empty files are all alike, so they are never paired.
fn size_of(node: &Option<Node>, other: &Option<Node>) -> Option<u64> {
    let status = &node.as_ref().filter(|_| other.is_none())?.status;
    Some(status.len()).filter(|size| status.is_file() && *size > 0)
}

pub fn pair(differences: Vec<Difference>) -> Vec<Difference> {
    let new_size = |it: &Difference| size_of(&it.now, &it.before);
    let new_sizes: BTreeSet<_> = differences.iter().filter_map(new_size).collect();
    let (mut deleted, mut others) = (BTreeMap::<(u64, PathBuf, u64), Vec<_>>::new(), Vec::new());
    for difference in differences {
        // Only a file that can have been renamed is read.
        let size = size_of(&difference.before, &difference.now).filter(|it| new_sizes.contains(it));
        match size.and_then(|size| Some((size, difference.before.as_ref()?.digest().ok()?))) {
            Some((size, digest)) => {
                deleted.entry((size, difference.tree.clone(), digest)).or_default().push(difference)
            }
            None => others.push(difference),
        }
    }
    let deleted_sizes: BTreeSet<_> = deleted.keys().map(|key| key.0).collect();
    // Among copies of one content, the first goes with the first.
    deleted.values_mut().for_each(|copies| copies.reverse());
    for new in &mut others {
        let size = new_size(new).filter(|it| deleted_sizes.contains(it));
        let key =
            size.and_then(|size| Some((size, new.tree.clone(), new.now.as_ref()?.digest().ok()?)));
        if let Some(old) = key.and_then(|key| deleted.get_mut(&key)?.pop()) {
            (new.before, new.moved_from) = (old.before, Some([old.path, old.real]));
        }
    }
    others.into_iter().chain(deleted.into_values().flatten()).collect()
}
