//! Walks the descriptors that the driver has given to the card.

/// A ring of descriptors, as it was at one moment.
#[derive(Clone, Copy)]
pub struct Ring {
    pub base: u64,
    pub size: u32,
    pub count: u32,
    pub head: u32,
    pub tail: u32,
}

impl Ring {
    /// How many descriptors the card owns.
    pub fn available(self) -> u32 {
        (self.tail + self.count - self.head) % self.count
    }

    /// The address of the next of them.
    pub fn pop(&mut self) -> Option<u64> {
        let address = self.base.checked_add((self.head * self.size).into());
        let address = address.filter(|it| self.available() > 0 && *it < u64::MAX - 32)?;
        self.head = (self.head + 1) % self.count;
        Some(address)
    }
}
