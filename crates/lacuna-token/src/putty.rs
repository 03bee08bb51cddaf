//! PuTTY's key files, in versions 2 and 3, as appendix C of its manual describes them.

use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::cipher::{AES_256, DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::hmac::{self, HMAC_SHA1_FOR_LEGACY_USE_ONLY, HMAC_SHA256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lacuna_protocol::token::CURVES;

use crate::{KeyFileError, MAX_KDF_MEMORY, TokenKey};

/// About a minute of Argon2, in KiB times passes.
const MAX_WORK: u64 = 64 << 20;

/// Its lines are bytes, since the MAC covers a comment that Windows writes in its own code page.
pub struct PuttyFile(Vec<Vec<u8>>);

struct DerivedKeys {
    cipher: Vec<u8>,
    iv: [u8; 16],
    mac: hmac::Key,
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}

/// SSH's strings, as far as they are whole. Padding may follow them.
fn strings(mut bytes: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let len = u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
        bytes.split_off(..len as usize)
    };
    std::iter::from_fn(next).collect()
}

fn key_of(public: &[u8], private: &[u8]) -> Result<TokenKey, KeyFileError> {
    match (&strings(public)[..], &strings(private)[..]) {
        ([b"ssh-rsa", e, n], [d, p, q, inverse, ..]) => {
            TokenKey::from_rsa([n, e, d, p, q, inverse])
        }
        // The seed counts as a little-endian number, which some versions write without its zeros at the end.
        ([b"ssh-ed25519", _], [seed, ..]) => {
            TokenKey::from_ed25519(&std::array::from_fn(|at| seed.get(at).copied().unwrap_or(0)))
        }
        ([kind, name, _], [scalar, ..]) if kind.starts_with(b"ecdsa-") => {
            let curve = CURVES.iter().find(|it| it.ssh_name.as_bytes() == *name);
            TokenKey::from_ecdsa(curve.ok_or(KeyFileError::OtherKind)?, scalar)
        }
        _ => Err(KeyFileError::OtherKind),
    }
}

impl PuttyFile {
    pub const START: &str = "PuTTY-User-Key-File-";

    pub fn parse(bytes: &[u8]) -> Result<Self, KeyFileError> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let lines = bytes.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii_start);
        let file = Self(lines.filter(|line| !line.is_empty()).map(Into::into).collect());
        let [kib, passes] =
            ["Argon2-Memory", "Argon2-Passes"].map(|it| u64::from(file.number(it).unwrap_or(0)));
        match file.word("Encryption") {
            _ if kib << 10 > MAX_KDF_MEMORY => Err(KeyFileError::TooMuchMemory),
            _ if kib * passes > MAX_WORK => Err(KeyFileError::TooManyRounds),
            Some("none" | "aes256-cbc") => Ok(file),
            Some(name) => Err(KeyFileError::unknown_cipher(name)),
            None => Err(KeyFileError::Damaged),
        }
    }

    /// The header's value, and the lines after it.
    fn header(&self, name: &str) -> Option<(&[u8], &[Vec<u8>])> {
        self.0.iter().enumerate().find_map(|(index, line)| {
            let value = line.strip_prefix(name.as_bytes())?.strip_prefix(b":")?;
            Some((value.strip_prefix(b" ").unwrap_or(value), &self.0[index + 1..]))
        })
    }

    fn word(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.header(name)?.0.trim_ascii()).ok()
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.word(name)?.parse().ok()
    }

    fn blob(&self, name: &str) -> Option<Vec<u8>> {
        let lines = self.header(name)?.1.get(..self.number(name)? as usize)?;
        BASE64_STANDARD.decode(Vec::from_iter(lines.iter().map(|it| it.trim_ascii())).concat()).ok()
    }

    pub fn is_encrypted(&self) -> bool {
        self.word("Encryption") != Some("none")
    }

    fn version_2_keys(passphrase: &[u8]) -> DerivedKeys {
        let hash =
            |prefix: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, &[prefix, passphrase].concat());
        DerivedKeys {
            cipher: [hash(&[0; 4]).as_ref(), hash(&[0, 0, 0, 1]).as_ref()].concat()[..32].into(),
            iv: [0; 16],
            mac: hmac::Key::new(
                HMAC_SHA1_FOR_LEGACY_USE_ONLY,
                hash(b"putty-private-key-file-mac-key").as_ref(),
            ),
        }
    }

    fn version_3_keys(&self, passphrase: &[u8]) -> Option<DerivedKeys> {
        if !self.is_encrypted() {
            return Some(DerivedKeys {
                cipher: Vec::new(),
                iv: [0; 16],
                mac: hmac::Key::new(HMAC_SHA256, b""),
            });
        }
        let flavour: Algorithm = self.word("Key-Derivation")?.to_lowercase().parse().ok()?;
        let [memory, passes, lanes] =
            ["Argon2-Memory", "Argon2-Passes", "Argon2-Parallelism"].map(|it| self.number(it));
        let cost = Params::new(memory?, passes?, lanes.filter(|it| *it <= 64)?, None).ok()?;
        let (salt, mut bytes) = (from_hex(self.word("Argon2-Salt")?)?, [0; 80]);
        Argon2::new(flavour, Version::V0x13, cost)
            .hash_password_into(passphrase, &salt, &mut bytes)
            .ok()?;
        Some(DerivedKeys {
            cipher: bytes[..32].into(),
            iv: bytes[32..48].try_into().ok()?,
            mac: hmac::Key::new(HMAC_SHA256, &bytes[48..]),
        })
    }

    /// The public and the private blob, if the MAC is right.
    fn open(&self, passphrase: &[u8]) -> Option<[Vec<u8>; 2]> {
        let (kind, keys) = match self.word(&format!("{}2", Self::START)) {
            Some(kind) => (kind, Self::version_2_keys(passphrase)),
            None => (self.word(&format!("{}3", Self::START))?, self.version_3_keys(passphrase)?),
        };
        let (public, mut private) = (self.blob("Public-Lines")?, self.blob("Private-Lines")?);
        if self.is_encrypted() {
            let cipher =
                DecryptingKey::cbc(UnboundCipherKey::new(&AES_256, &keys.cipher).ok()?).ok()?;
            cipher.decrypt(&mut private, DecryptionContext::Iv128(keys.iv.into())).ok()?;
        }
        let mut covered = Vec::new();
        let (encryption, comment) = (self.word("Encryption")?, self.header("Comment")?.0);
        for part in [kind.as_bytes(), encryption.as_bytes(), comment, &public, &private] {
            covered.extend(u32::try_from(part.len()).ok()?.to_be_bytes());
            covered.extend(part);
        }
        hmac::verify(&keys.mac, &covered, &from_hex(self.word("Private-MAC")?)?).ok()?;
        Some([public, private])
    }

    pub fn unlock(&self, passphrase: &[u8]) -> Result<TokenKey, KeyFileError> {
        let [public, private] = self.open(passphrase).ok_or(KeyFileError::Damaged)?;
        key_of(&public, &private)
    }
}
