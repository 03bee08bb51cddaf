//! Counts of the uses of keys, by kind, so that a flood of one hides no other.

use std::collections::BTreeMap;

use lacuna_protocol::token::{KeyUsage, MAX_TOKENS, OperationKind};

#[derive(Default)]
pub struct KeyUseCounts(pub BTreeMap<KeyUsage, u64>);

impl KeyUseCounts {
    /// The kinds are limited, in case a guest has taken the monitor over and makes them up.
    pub fn add(&mut self, usage: KeyUsage, count: u64) {
        if self.0.len() < MAX_TOKENS * OperationKind::KINDS {
            *self.0.entry(usage).or_default() += count;
        }
    }
}
