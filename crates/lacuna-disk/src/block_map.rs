//! The overlay's map from the guest's blocks to the scratch file.

use std::collections::BTreeMap;

use lacuna_channel::Seal;
use lacuna_erase::to_usize;

const LEAF_BLOCKS: usize = 64;
const SEALS_PER_CHUNK: usize = 1024;
const NO_SLOT: u32 = u32::MAX;

/// A place for one block in the scratch file.
pub type ScratchSlot = u32;

/// Which slot holds each written block, and what opens it. Slots are numbered in the order of first
/// writes, so the scratch file's shape says nothing about the guest's offsets.
#[derive(Default)]
pub struct BlockMap {
    leaves: BTreeMap<u64, Box<[ScratchSlot; LEAF_BLOCKS]>>,
    /// In chunks, because private memory that a growing vector leaves behind is not returned.
    seals: Vec<Box<[Seal]>>,
    slots: ScratchSlot,
}

impl BlockMap {
    pub fn slot_of(&self, block: u64) -> Option<ScratchSlot> {
        let leaf = self.leaves.get(&(block / LEAF_BLOCKS as u64))?;
        Some(leaf[to_usize(block) % LEAF_BLOCKS]).filter(|&slot| slot != NO_SLOT)
    }

    pub fn next_slot(&self) -> ScratchSlot {
        self.slots
    }

    pub fn bytes(&self) -> usize {
        const LEAF_BYTES: usize = size_of::<[ScratchSlot; LEAF_BLOCKS]>() + 64;
        self.leaves.len() * LEAF_BYTES + self.slots as usize * size_of::<Seal>()
    }

    pub fn seal(&self, slot: ScratchSlot) -> &Seal {
        &self.seals[slot as usize / SEALS_PER_CHUNK][slot as usize % SEALS_PER_CHUNK]
    }

    /// Records a write. `slot` is the block's own, or [`BlockMap::next_slot`] if it had none.
    pub fn record(&mut self, block: u64, slot: ScratchSlot, seal: Seal) {
        let index = slot as usize;
        if slot == self.slots {
            self.slots += 1;
            let leaf = self.leaves.entry(block / LEAF_BLOCKS as u64);
            leaf.or_insert_with(|| Box::new([NO_SLOT; LEAF_BLOCKS]))
                [to_usize(block) % LEAF_BLOCKS] = slot;
            if index.is_multiple_of(SEALS_PER_CHUNK) {
                self.seals.push(vec![Seal::default(); SEALS_PER_CHUNK].into());
            }
        }
        self.seals[index / SEALS_PER_CHUNK][index % SEALS_PER_CHUNK] = seal;
    }
}
