//! Counts of the uses of keys, by kind, so that a flood of one hides no other.

use std::collections::BTreeMap;

use lacuna_protocol::token::{Deed, MAX_TOKENS, Usage};

#[derive(Default)]
pub struct Uses(pub BTreeMap<Usage, u64>);

impl Uses {
    /// Only a monitor that has been taken over can name more kinds.
    pub fn add(&mut self, usage: Usage, count: u64) {
        if self.0.len() < MAX_TOKENS * Deed::KINDS {
            *self.0.entry(usage).or_default() += count;
        }
    }
}
