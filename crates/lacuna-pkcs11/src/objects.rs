//! What the module says of itself, of a slot, and of its two keys.

use cryptoki_sys::*;
use lacuna_guest::token::{PublicKey, Token};

use crate::Outcome;
use crate::operation::mechanisms;

const MAKER: &str = "Lacuna";
pub const VERSION: CK_VERSION = CK_VERSION { major: 2, minor: 40 };
const FIRST_VERSION: CK_VERSION = CK_VERSION { major: 1, minor: 0 };
/// The curves' names, in DER.
const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const EDWARDS25519: &[u8] = b"\x13\x0cedwards25519";
const OCTET_STRING: u8 = 4;

pub struct Slot {
    pub index: u8,
    pub token: Token,
}

fn padded<const N: usize>(text: &str) -> [u8; N] {
    let text = &text.as_bytes()[..text.floor_char_boundary(N)];
    std::array::from_fn(|index| text.get(index).copied().unwrap_or(b' '))
}

pub fn about() -> CK_INFO {
    CK_INFO {
        cryptokiVersion: VERSION,
        manufacturerID: padded(MAKER),
        flags: 0,
        libraryDescription: padded("The keys of --token"),
        libraryVersion: FIRST_VERSION,
    }
}

impl Slot {
    pub fn about(&self) -> CK_SLOT_INFO {
        CK_SLOT_INFO {
            slotDescription: padded(&self.token.name),
            manufacturerID: padded(MAKER),
            flags: CKF_TOKEN_PRESENT,
            hardwareVersion: FIRST_VERSION,
            firmwareVersion: FIRST_VERSION,
        }
    }

    pub fn about_token(&self) -> CK_TOKEN_INFO {
        CK_TOKEN_INFO {
            label: padded(&self.token.name),
            manufacturerID: padded(MAKER),
            model: padded("token"),
            serialNumber: padded(&(self.index + 1).to_string()),
            flags: CKF_TOKEN_INITIALIZED | CKF_WRITE_PROTECTED,
            ulMaxSessionCount: CK_EFFECTIVELY_INFINITE,
            ulSessionCount: CK_UNAVAILABLE_INFORMATION,
            ulMaxRwSessionCount: CK_EFFECTIVELY_INFINITE,
            ulRwSessionCount: CK_UNAVAILABLE_INFORMATION,
            ulMaxPinLen: 255,
            ulMinPinLen: 0,
            ulTotalPublicMemory: CK_UNAVAILABLE_INFORMATION,
            ulFreePublicMemory: CK_UNAVAILABLE_INFORMATION,
            ulTotalPrivateMemory: CK_UNAVAILABLE_INFORMATION,
            ulFreePrivateMemory: CK_UNAVAILABLE_INFORMATION,
            hardwareVersion: FIRST_VERSION,
            firmwareVersion: FIRST_VERSION,
            utcTime: padded(""),
        }
    }

    /// The private key's handle, and the public key's.
    pub fn objects(&self) -> [CK_OBJECT_HANDLE; 2] {
        [1, 2].map(|offset| 2 * CK_OBJECT_HANDLE::from(self.index) + offset)
    }

    pub fn attribute(&self, object: CK_OBJECT_HANDLE, kind: CK_ATTRIBUTE_TYPE) -> Outcome<Vec<u8>> {
        let place = self.objects().iter().position(|it| *it == object);
        let (is_private, key) = (place.ok_or(CKR_OBJECT_HANDLE_INVALID)? == 0, &self.token.key);
        let (flag, number) =
            (|is_set: bool| vec![is_set.into()], |it: CK_ULONG| it.to_ne_bytes().into());
        Ok(match (kind, key) {
            (CKA_CLASS, _) => number(if is_private { CKO_PRIVATE_KEY } else { CKO_PUBLIC_KEY }),
            (CKA_LABEL, _) => self.token.name.clone().into(),
            (CKA_ID, _) => vec![self.index + 1],
            (CKA_TOKEN, _) => flag(true),
            (CKA_PRIVATE | CKA_MODIFIABLE | CKA_COPYABLE | CKA_DESTROYABLE, _) => flag(false),
            (CKA_DERIVE | CKA_LOCAL, _) => flag(false),
            (CKA_SUBJECT | CKA_START_DATE | CKA_END_DATE, _) => Vec::new(),
            (CKA_KEY_GEN_MECHANISM, _) => number(CK_UNAVAILABLE_INFORMATION),
            (CKA_KEY_TYPE, PublicKey::Rsa { .. }) => number(CKK_RSA),
            (CKA_KEY_TYPE, PublicKey::P256(_)) => number(CKK_EC),
            (CKA_KEY_TYPE, PublicKey::Ed25519(_)) => number(CKK_EC_EDWARDS),
            (CKA_MODULUS, PublicKey::Rsa { modulus, .. }) => modulus.clone(),
            (CKA_PUBLIC_EXPONENT, PublicKey::Rsa { exponent, .. }) => exponent.clone(),
            (CKA_MODULUS_BITS, PublicKey::Rsa { .. }) => number(key.bits() as CK_ULONG),
            (CKA_EC_PARAMS, PublicKey::P256(_)) => P256.into(),
            (CKA_EC_PARAMS, PublicKey::Ed25519(_)) => EDWARDS25519.into(),
            (CKA_EC_POINT, PublicKey::P256(point)) => [&[OCTET_STRING, 65], &point[..]].concat(),
            (CKA_EC_POINT, PublicKey::Ed25519(point)) => [&[OCTET_STRING, 32], &point[..]].concat(),
            // Programs verify and encrypt by themselves.
            (CKA_VERIFY | CKA_VERIFY_RECOVER | CKA_ENCRYPT | CKA_WRAP, _) if !is_private => {
                flag(false)
            }
            _ if !is_private => return Err(CKR_ATTRIBUTE_TYPE_INVALID),
            (CKA_SIGN | CKA_SENSITIVE, _) => flag(true),
            (CKA_DECRYPT, _) => flag(matches!(key, PublicKey::Rsa { .. })),
            (CKA_SIGN_RECOVER | CKA_UNWRAP | CKA_EXTRACTABLE | CKA_ALWAYS_AUTHENTICATE, _) => {
                flag(false)
            }
            // The key came from a file, so it has been outside the token.
            (CKA_ALWAYS_SENSITIVE | CKA_NEVER_EXTRACTABLE, _) => flag(false),
            (CKA_ALLOWED_MECHANISMS, _) => mechanisms(key).into_iter().flat_map(number).collect(),
            (CKA_VALUE | CKA_PRIVATE_EXPONENT..=CKA_COEFFICIENT, _) => {
                return Err(CKR_ATTRIBUTE_SENSITIVE);
            }
            _ => return Err(CKR_ATTRIBUTE_TYPE_INVALID),
        })
    }
}
