//! Counts of the uses of keys, by kind, so that a flood of one hides no other.

use std::collections::BTreeMap;

use lacuna_protocol::token::{KeyUsage, MAX_TOKENS, OperationKind};

#[derive(Default)]
pub struct KeyUseCounts(pub BTreeMap<KeyUsage, u64>);

impl KeyUseCounts {
    /// Only a monitor that has been taken over can name more kinds.
    pub fn add(&mut self, usage: KeyUsage, count: u64) {
        if self.0.len() < MAX_TOKENS * OperationKind::KINDS {
            *self.0.entry(usage).or_default() += count;
        }
    }
}
