//! A token's key whose bytes are a marker.

use base64::prelude::{BASE64_STANDARD, Engine};
use lacuna_erase::PageBuffer;

/// What PKCS#8 has before an Ed25519 key's 32 bytes.
const ED25519: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// It leaves no copy of the key's own bytes on the heap.
pub fn ed25519_pem(key: &[u8]) -> String {
    let mut der = PageBuffer::new(ED25519.len() + key.len());
    let (prefix, rest) = der.split_at_mut(ED25519.len());
    prefix.copy_from_slice(ED25519);
    rest.copy_from_slice(key);
    let text = BASE64_STANDARD.encode(&*der);
    format!("-----BEGIN PRIVATE KEY-----\n{text}\n-----END PRIVATE KEY-----\n")
}
