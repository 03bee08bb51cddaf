//! Cryptographic contexts: session data leaves the monitor only through one.

use std::io;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use rustix::rand::{GetRandomFlags, getrandom};
use zeroize::Zeroizing;

/// An AES-256-GCM key and its nonce counter. It is neither `Clone` nor `Debug`, and has no way to
/// read the key or to choose a nonce for sealing, so reuse of a nonce cannot be written.
pub struct Context {
    key: Box<LessSafeKey>,
    next_counter: u64,
}

/// What it takes, beside the context, to open one sealed record.
#[derive(Clone, Copy, Default)]
pub struct Seal {
    counter: u64,
    tag: [u8; 16],
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the record cannot be sealed under this key")]
    Exhausted,
    #[error("the record was changed after it was sealed")]
    Altered,
}

impl Context {
    /// Makes a context with a new random key.
    pub fn generate() -> io::Result<Self> {
        lacuna_erase::heap::make_key(|| {
            let mut bytes = Zeroizing::new([0; 32]);
            // The kernel never cuts short a request of up to 256 bytes.
            getrandom(&mut *bytes, GetRandomFlags::empty())?;
            let key = UnboundKey::new(&AES_256_GCM, &*bytes).map_err(io::Error::other)?;
            Ok(Self { key: Box::new(LessSafeKey::new(key)), next_counter: 0 })
        })
    }

    /// Encrypts `record` in place.
    pub fn seal(&mut self, record: &mut [u8]) -> Result<Seal, Error> {
        let mut seal = Seal { counter: self.next_counter, tag: [0; 16] };
        self.next_counter = seal.counter.checked_add(1).ok_or(Error::Exhausted)?;
        let tag = self.key.seal_in_place_separate_tag(nonce(seal.counter), Aad::empty(), record);
        seal.tag.copy_from_slice(tag.map_err(|_| Error::Exhausted)?.as_ref());
        Ok(seal)
    }

    /// Decrypts `record` in place. After an error it holds nothing of use.
    pub fn open(&self, seal: &Seal, record: &mut [u8]) -> Result<(), Error> {
        self.key
            .open_in_place_separate_tag(nonce(seal.counter), Aad::empty(), &seal.tag, record)
            .map(drop)
            .map_err(|_| Error::Altered)
    }
}

/// Four zero bytes, then the counter in big-endian order.
fn nonce(counter: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&counter.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: [u8; 64] = [0x5a; 64];

    fn sealed(context: &mut Context) -> (Seal, [u8; 64]) {
        let mut record = PLAIN;
        (context.seal(&mut record).unwrap(), record)
    }

    #[test]
    fn a_sealed_record_opens() {
        let mut context = Context::generate().unwrap();
        let (seal, mut record) = sealed(&mut context);
        assert_ne!(record, PLAIN);
        context.open(&seal, &mut record).unwrap();
        assert_eq!(record, PLAIN);
    }

    #[test]
    fn equal_records_never_look_equal() {
        let [mut first, mut second] = [(); 2].map(|()| Context::generate().unwrap());
        let record = sealed(&mut first).1;
        assert_ne!(record, sealed(&mut first).1);
        assert_ne!(record, sealed(&mut second).1);
    }

    #[test]
    fn a_changed_record_is_refused() {
        let mut context = Context::generate().unwrap();
        let (seal, mut record) = sealed(&mut context);
        record[17] ^= 1;
        assert_eq!(context.open(&seal, &mut record), Err(Error::Altered));
    }

    #[test]
    fn the_counter_never_wraps() {
        let mut context = Context::generate().unwrap();
        context.next_counter = u64::MAX;
        assert_eq!(context.seal(&mut [0; 16]).err(), Some(Error::Exhausted));
    }
}
