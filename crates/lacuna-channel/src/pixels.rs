//! AES-256 in counter mode, for pixels. They have no tags: a shader cannot check one before it shows them, and
//! whoever could change them on their way could as well garble the picture.

use std::io;

use aws_lc_rs::cipher::{AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use lacuna_erase::heap::make_key;

use crate::{CipherError, KeyBytes};

/// Like a [`CipherContext`](crate::CipherContext), it owns its counter, and is neither `Clone` nor `Debug`.
pub struct PixelContext {
    key: Box<EncryptingKey>,
    next_counter: u64,
}

impl PixelContext {
    pub(crate) fn with_key(key: impl FnOnce() -> io::Result<KeyBytes>) -> io::Result<Self> {
        make_key(|| Ok(Self { key: expand(&key()?)?, next_counter: 0 }))
    }

    /// Encrypts in place, and returns the record's counter.
    pub fn encrypt(&mut self, pixels: &mut [u8]) -> Result<u64, CipherError> {
        let counter = self.next_counter;
        self.next_counter = counter.checked_add(1).ok_or(CipherError::Exhausted)?;
        apply_keystream(&self.key, counter, pixels).map(|()| counter)
    }
}

/// The other end of a [`PixelContext`], where no GPU decrypts.
pub struct PixelDecryptor(Box<EncryptingKey>);

impl PixelDecryptor {
    pub fn new(key: &KeyBytes) -> io::Result<Self> {
        make_key(|| expand(key).map(Self))
    }

    /// Decrypts in place.
    pub fn decrypt(&self, counter: u64, pixels: &mut [u8]) -> Result<(), CipherError> {
        apply_keystream(&self.0, counter, pixels)
    }
}

fn expand(key: &KeyBytes) -> io::Result<Box<EncryptingKey>> {
    let key = UnboundCipherKey::new(&AES_256, &**key).and_then(EncryptingKey::ctr);
    key.map(Box::new).map_err(io::Error::other)
}

fn apply_keystream(key: &EncryptingKey, counter: u64, bytes: &mut [u8]) -> Result<(), CipherError> {
    let start = EncryptionContext::Iv128(first_counter_block(counter).into());
    key.less_safe_encrypt(bytes, start).map(drop).map_err(|_| CipherError::Exhausted)
}

/// The upper half counts records, and the lower half a record's blocks.
pub fn first_counter_block(counter: u64) -> [u8; 16] {
    (u128::from(counter) << 64).to_be_bytes()
}
