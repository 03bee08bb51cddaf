//! AES-256-GCM, with a counter that makes each nonce new.

use std::io;

use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use lacuna_erase::heap::make_key;
pub use lacuna_erase::module::record::Seal;

use crate::randomness::{KeyBytes, random_key};

pub const TAG: usize = 16;

/// An AES-256-GCM key and its nonce counter. It is neither `Clone` nor `Debug`, and has no way to
/// read the key or to choose a nonce for sealing, so reuse of a nonce cannot be written.
pub struct CipherContext {
    cipher: Box<Cipher>,
    next_counter: u64,
}

/// The size of a context's records chooses its library. Both libraries give the same bytes.
#[derive(Clone, Copy)]
pub(crate) enum Records {
    /// aws-lc is several times faster on these.
    Bulk,
    /// aes-gcm keeps its key wholly in the context.
    Small,
}

#[expect(clippy::large_enum_variant, reason = "the enum itself is boxed")]
enum Cipher {
    Bulk(LessSafeKey),
    Small(Aes256Gcm),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CipherError {
    #[error("the record cannot be sealed under this key")]
    Exhausted,
    #[error("the record was changed after it was sealed")]
    Altered,
}

impl From<CipherError> for io::Error {
    fn from(error: CipherError) -> Self {
        Self::other(error)
    }
}

impl CipherContext {
    /// Makes a context for bulk data, with a new random key.
    pub fn generate() -> io::Result<Self> {
        Self::with_key(Records::Bulk, random_key)
    }

    /// Makes a context for small records, and shows its new key once, to whoever holds the other end.
    /// Only one of the two ends may seal.
    pub fn generate_shared<T>(
        share: impl FnOnce(&[u8; 32]) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        make_key(|| {
            let key = random_key()?;
            let shared = share(&key)?;
            Ok((Self::with_key(Records::Small, || Ok(key))?, shared))
        })
    }

    pub(crate) fn with_key(
        records: Records,
        key: impl FnOnce() -> io::Result<KeyBytes>,
    ) -> io::Result<Self> {
        make_key(|| {
            let key = key()?;
            let cipher = match records {
                Records::Bulk => Cipher::Bulk(LessSafeKey::new(
                    UnboundKey::new(&AES_256_GCM, &*key).map_err(io::Error::other)?,
                )),
                Records::Small => Cipher::Small(Aes256Gcm::new((&*key).into())),
            };
            Ok(Self { cipher: Box::new(cipher), next_counter: 0 })
        })
    }

    /// Takes a nonce. The tag is still to be filled in.
    fn next_seal(&mut self) -> Result<Seal, CipherError> {
        let counter = self.next_counter;
        self.next_counter = counter.checked_add(1).ok_or(CipherError::Exhausted)?;
        Ok(Seal { counter, tag: [0; TAG] })
    }

    /// Encrypts `plain` into `record`, which is as long.
    pub fn seal_into(&mut self, plain: &[u8], record: &mut [u8]) -> Result<Seal, CipherError> {
        let mut seal = self.next_seal()?;
        let nonce = nonce(seal.counter);
        let is_sealed = match &*self.cipher {
            Cipher::Bulk(key) => {
                let (nonce, tag) = (Nonce::assume_unique_for_key(nonce), &mut seal.tag);
                key.seal_out_of_place_scatter(nonce, Aad::empty(), plain, record, &[], tag).is_ok()
            }
            Cipher::Small(key) => InOutBuf::new(plain, record)
                .ok()
                .and_then(|both| key.encrypt_inout_detached(&nonce.into(), &[], both).ok())
                .map(|tag| seal.tag = tag.into())
                .is_some(),
        };
        is_sealed.then_some(seal).ok_or(CipherError::Exhausted)
    }

    /// Encrypts `record` in place.
    pub fn seal(&mut self, record: &mut [u8]) -> Result<Seal, CipherError> {
        let mut seal = self.next_seal()?;
        let nonce = nonce(seal.counter);
        match &*self.cipher {
            Cipher::Bulk(key) => {
                let nonce = Nonce::assume_unique_for_key(nonce);
                let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), record);
                seal.tag.copy_from_slice(tag.map_err(|_| CipherError::Exhausted)?.as_ref());
            }
            Cipher::Small(key) => {
                let tag = key.encrypt_inout_detached(&nonce.into(), &[], record.into());
                seal.tag = tag.map_err(|_| CipherError::Exhausted)?.into();
            }
        }
        Ok(seal)
    }

    /// Decrypts `record` in place. After an error it holds nothing of use.
    pub fn open(&self, seal: &Seal, record: &mut [u8]) -> Result<(), CipherError> {
        let nonce = nonce(seal.counter);
        let is_intact = match &*self.cipher {
            Cipher::Bulk(key) => {
                let nonce = Nonce::assume_unique_for_key(nonce);
                key.open_in_place_separate_tag(nonce, Aad::empty(), &seal.tag, record).is_ok()
            }
            Cipher::Small(key) => key
                .decrypt_inout_detached(&nonce.into(), &[], record.into(), &seal.tag.into())
                .is_ok(),
        };
        is_intact.then_some(()).ok_or(CipherError::Altered)
    }
}

/// Four zero bytes, then the counter in big-endian order.
fn nonce(counter: u64) -> [u8; 12] {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&counter.to_be_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: [u8; 64] = [0x5a; 64];

    fn sealed(context: &mut CipherContext) -> (Seal, [u8; 64]) {
        let mut record = PLAIN;
        (context.seal(&mut record).unwrap(), record)
    }

    #[test]
    fn a_sealed_record_opens() {
        let mut context = CipherContext::generate().unwrap();
        let (seal, mut record) = sealed(&mut context);
        assert_ne!(record, PLAIN);
        context.open(&seal, &mut record).unwrap();
        assert_eq!(record, PLAIN);
    }

    #[test]
    fn equal_records_never_look_equal() {
        let [mut first, mut second] = [(); 2].map(|()| CipherContext::generate().unwrap());
        let record = sealed(&mut first).1;
        assert_ne!(record, sealed(&mut first).1);
        assert_ne!(record, sealed(&mut second).1);
    }

    #[test]
    fn a_changed_record_is_refused() {
        let mut context = CipherContext::generate().unwrap();
        let (seal, mut record) = sealed(&mut context);
        record[17] ^= 1;
        assert_eq!(context.open(&seal, &mut record), Err(CipherError::Altered));
    }

    #[test]
    fn the_counter_never_wraps() {
        let mut context = CipherContext::generate().unwrap();
        context.next_counter = u64::MAX;
        assert_eq!(context.seal(&mut [0; 16]).err(), Some(CipherError::Exhausted));
    }

    #[test]
    fn both_ciphers_give_the_same_bytes_and_open_each_others() {
        let [mut bulk, mut small] = [Records::Bulk, Records::Small]
            .map(|records| CipherContext::with_key(records, || Ok([7; 32].into())).unwrap());
        for len in [0, 1, 15, 16, 17, 4096, 100_001] {
            let plain: Vec<u8> = (0..=250).cycle().take(len).collect();
            let (mut first, mut second) = (plain.clone(), plain.clone());
            let seals = [bulk.seal(&mut first).unwrap(), small.seal(&mut second).unwrap()];
            assert_eq!((&first, seals[0].tag), (&second, seals[1].tag));
            small.open(&seals[0], &mut first).unwrap();
            bulk.open(&seals[1], &mut second).unwrap();
            assert_eq!([&first, &second], [&plain; 2]);
            let seals = [bulk.seal_into(&plain, &mut first), small.seal_into(&plain, &mut second)];
            assert_eq!(first, second);
            small.open(seals[0].as_ref().unwrap(), &mut first).unwrap();
            bulk.open(seals[1].as_ref().unwrap(), &mut second).unwrap();
            assert_eq!([&first, &second], [&plain; 2]);
        }
    }
}
