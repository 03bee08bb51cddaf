//! The guest hashes what is to be signed, so that only a digest crosses.

use serde::{Deserialize, Serialize};
use sha2::digest::DynDigest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hash {
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

pub struct Hasher(Box<dyn DynDigest + Send>);

impl Hash {
    pub fn size(self) -> usize {
        self.size_in_der().into()
    }

    fn size_in_der(self) -> u8 {
        [20, 28, 32, 48, 64][self as usize]
    }

    pub fn start(self) -> Hasher {
        Hasher(match self {
            Self::Sha1 => Box::<sha1::Sha1>::default(),
            Self::Sha224 => Box::<sha2::Sha224>::default(),
            Self::Sha256 => Box::<sha2::Sha256>::default(),
            Self::Sha384 => Box::<sha2::Sha384>::default(),
            Self::Sha512 => Box::<sha2::Sha512>::default(),
        })
    }

    pub fn of(self, message: &[u8]) -> Vec<u8> {
        let mut hasher = self.start();
        hasher.add(message);
        hasher.finish()
    }

    /// What PKCS#1 v1.5 signs: RFC 8017, §9.2.
    pub fn digest_info(self, digest: &[u8]) -> Vec<u8> {
        let of_nist = |last| vec![6, 9, 0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2, last];
        let name = match self {
            Self::Sha1 => vec![6, 5, 0x2b, 0x0e, 3, 2, 0x1a],
            Self::Sha224 => of_nist(4),
            Self::Sha256 => of_nist(1),
            Self::Sha384 => of_nist(2),
            Self::Sha512 => of_nist(3),
        };
        let (algorithm, size) = (name[1] + 4, self.size_in_der());
        [&[0x30, algorithm + size + 4, 0x30, algorithm], &name[..], &[5, 0, 4, size], digest]
            .concat()
    }
}

impl Hasher {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(&mut self) -> Vec<u8> {
        let mut digest = vec![0; self.0.output_size()];
        let _fits = self.0.finalize_into_reset(&mut digest);
        digest
    }
}
