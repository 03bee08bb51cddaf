//! AES-256 keys in the lab.

use std::collections::BTreeSet;

use lacuna_verify::scanner::keys::AesKey;

use crate::residue::Copies;
use crate::{Lab, must};

/// Every key in the lab's RAM, swap or disk.
pub fn all(lab: &Lab) -> BTreeSet<AesKey> {
    must(lab.0.keys())
}

/// Neither half of any of them may remain.
pub fn assert_gone(lab: &Lab, keys: impl IntoIterator<Item = AesKey>) {
    assert_eq!(must(lab.0.search_keys(keys)), Copies::NONE, "part of a key remains");
}
