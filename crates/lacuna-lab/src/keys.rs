//! AES-256 keys in the lab.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;

use lacuna_verify::scanner::for_each_window;
use lacuna_verify::scanner::keys::AesKey;
use memchr::memmem;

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

/// The lab's RAM before a session. A whole system in a guest also expands keys that are public, as in its
/// libraries' self-tests, and the host's own programs have those too.
pub struct EarlierRam(File);

impl EarlierRam {
    pub fn copy(lab: &Lab) -> Self {
        let path = lab.state().with_file_name("earlier-ram");
        fs::copy(format!("/proc/self/fd/{}", lab.0.ram.as_raw_fd()), &path).unwrap();
        let file = File::open(&path).unwrap();
        fs::remove_file(path).unwrap();
        Self(file)
    }

    /// The keys of which it had neither half.
    pub fn newer_keys(&self, lab: &Lab) -> BTreeSet<AesKey> {
        let mut keys = all(lab);
        let drop_earlier = |_, window: &[u8]| {
            keys.retain(|key| key.chunks(16).all(|half| memmem::find(window, half).is_none()));
        };
        for_each_window(&self.0, drop_earlier).unwrap();
        keys
    }
}
