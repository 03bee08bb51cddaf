//! A buffer for reads that go past the page cache.

use std::ops::{Deref, DerefMut};

use zeroize::Zeroize;

use crate::PAGE;

/// Heap bytes that start on a page boundary, as `O_DIRECT` needs, and are zeroed on drop.
#[derive(Default)]
pub struct PageBuffer {
    storage: Box<[u8]>,
    start: usize,
    len: usize,
}

impl PageBuffer {
    pub fn new(len: usize) -> Self {
        let storage = vec![0; len + PAGE].into_boxed_slice();
        let start = storage.as_ptr().align_offset(PAGE);
        Self { storage, start, len }
    }

    /// The first `len` bytes. A buffer that is too small is replaced, and its contents are lost.
    pub fn at_least(&mut self, len: usize) -> &mut [u8] {
        if self.len < len {
            *self = Self::new(len.next_power_of_two());
        }
        &mut self[..len]
    }
}

impl Deref for PageBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for PageBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.len]
    }
}

impl Zeroize for PageBuffer {
    fn zeroize(&mut self) {
        self.storage.zeroize();
    }
}

impl Drop for PageBuffer {
    fn drop(&mut self) {
        self.zeroize();
    }
}
