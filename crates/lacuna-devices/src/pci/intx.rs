use std::sync::Arc;

use parking_lot::Mutex;

use crate::layout::{PCI_SLOTS, pci_line};
use crate::wiring::Interrupts;

/// The level-triggered lines that slots share. A line is asserted while any of its slots asks.
pub struct SharedLines {
    asking: Mutex<[bool; PCI_SLOTS as usize]>,
    interrupts: Arc<dyn Interrupts>,
}

impl SharedLines {
    pub fn new(interrupts: Arc<dyn Interrupts>) -> Self {
        Self { asking: Mutex::default(), interrupts }
    }

    pub fn set(&self, slot: u8, asserted: bool) {
        let mut asking = self.asking.lock();
        if std::mem::replace(&mut asking[usize::from(slot)], asserted) != asserted {
            let line = pci_line(slot);
            let level = (0..).zip(*asking).any(|(other, asks)| asks && pci_line(other) == line);
            self.interrupts.set_line(line, level);
        }
    }
}
