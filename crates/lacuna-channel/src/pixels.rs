//! AES-256 in counter mode, for the shader. A tag would be of no use: checking it would take the
//! desktop's CPU, which has no context of this key.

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
        make_key(|| {
            let key = UnboundCipherKey::new(&AES_256, &*key()?).and_then(EncryptingKey::ctr);
            Ok(Self { key: Box::new(key.map_err(io::Error::other)?), next_counter: 0 })
        })
    }

    /// Encrypts in place, and returns the record's counter.
    pub fn encrypt(&mut self, pixels: &mut [u8]) -> Result<u64, CipherError> {
        let counter = self.next_counter;
        self.next_counter = counter.checked_add(1).ok_or(CipherError::Exhausted)?;
        let start = EncryptionContext::Iv128(first_counter_block(counter).into());
        self.key.less_safe_encrypt(pixels, start).map_err(|_| CipherError::Exhausted)?;
        Ok(counter)
    }
}

/// The upper half counts records, and the lower half a record's blocks.
pub fn first_counter_block(counter: u64) -> [u8; 16] {
    (u128::from(counter) << 64).to_be_bytes()
}
