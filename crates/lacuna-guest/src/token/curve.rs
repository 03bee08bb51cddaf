//! The curves that a token's ECDSA key can lie on.

use super::{Hash, PublicKey};

pub struct Curve {
    pub bits: usize,
    /// Its name in SSH, and the hash that SSH signs with on it (RFC 5656).
    pub ssh_name: &'static str,
    pub ssh_hash: Hash,
    /// Its object identifier, in DER.
    pub oid: &'static [u8],
    /// Makes the key of an uncompressed point.
    pub key: fn(Vec<u8>) -> PublicKey,
}

pub static CURVES: [Curve; 3] = [
    Curve {
        bits: 256,
        ssh_name: "nistp256",
        ssh_hash: Hash::Sha256,
        oid: b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07",
        key: PublicKey::P256,
    },
    Curve {
        bits: 384,
        ssh_name: "nistp384",
        ssh_hash: Hash::Sha384,
        oid: b"\x06\x05\x2b\x81\x04\x00\x22",
        key: PublicKey::P384,
    },
    Curve {
        bits: 521,
        ssh_name: "nistp521",
        ssh_hash: Hash::Sha512,
        oid: b"\x06\x05\x2b\x81\x04\x00\x23",
        key: PublicKey::P521,
    },
];
