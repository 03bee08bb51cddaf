//! What the module says of itself, of a slot, and of its keys and certificates.

use cryptoki_sys::*;
use lacuna_guest::token::{KeyParts, MAX_CHAIN, Token, X509Certificate};

use crate::Outcome;
use crate::operation::mechanisms;

const MAKER: &str = "Lacuna";
pub const VERSION: CK_VERSION = CK_VERSION { major: 2, minor: 40 };
const FIRST_VERSION: CK_VERSION = CK_VERSION { major: 1, minor: 0 };
/// The curve's name, in DER.
const EDWARDS25519: &[u8] = b"\x13\x0cedwards25519";
const OCTET_STRING: u8 = 4;

/// A slot has a private key, a public key, and then its certificates.
const KEYS: usize = 2;
const OBJECTS_PER_SLOT: CK_OBJECT_HANDLE = (KEYS + MAX_CHAIN) as CK_OBJECT_HANDLE;

#[derive(Clone)]
pub struct Slot {
    pub index: u8,
    pub token: Token,
    pub chain: Vec<X509Certificate>,
}

fn flag(is_set: bool) -> Vec<u8> {
    vec![is_set.into()]
}

fn number(value: CK_ULONG) -> Vec<u8> {
    value.to_ne_bytes().into()
}

/// In DER, for up to 255 bytes.
fn octet_string(bytes: &[u8]) -> Vec<u8> {
    let len = u8::try_from(bytes.len()).unwrap_or(u8::MAX);
    let header = if len < 0x80 { &[OCTET_STRING, len][..] } else { &[OCTET_STRING, 0x81, len] };
    [header, bytes].concat()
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

    /// The private key's handle comes first.
    pub fn objects(&self) -> Vec<CK_OBJECT_HANDLE> {
        let first = OBJECTS_PER_SLOT * CK_OBJECT_HANDLE::from(self.index) + 1;
        (first..).take(KEYS + self.chain.len()).collect()
    }

    pub fn attribute(&self, object: CK_OBJECT_HANDLE, kind: CK_ATTRIBUTE_TYPE) -> Outcome<Vec<u8>> {
        let place = self.objects().iter().position(|it| *it == object);
        match (kind, place.ok_or(CKR_OBJECT_HANDLE_INVALID)?) {
            (CKA_TOKEN, _) => Ok(flag(true)),
            (CKA_PRIVATE | CKA_MODIFIABLE | CKA_COPYABLE | CKA_DESTROYABLE, _) => Ok(flag(false)),
            (CKA_START_DATE | CKA_END_DATE, _) => Ok(Vec::new()),
            // Programs pair the keys with their own certificate by these two.
            (CKA_LABEL, ..=KEYS) => Ok(self.token.name.clone().into()),
            (CKA_ID, ..=KEYS) => Ok(vec![self.index + 1]),
            (_, place @ ..KEYS) => self.key_attribute(place == 0, kind),
            (_, place) => self.certificate_attribute(place - KEYS, kind),
        }
    }

    fn certificate_attribute(&self, depth: usize, kind: CK_ATTRIBUTE_TYPE) -> Outcome<Vec<u8>> {
        let certificate = self.chain.get(depth).ok_or(CKR_OBJECT_HANDLE_INVALID)?;
        Ok(match kind {
            CKA_CLASS => number(CKO_CERTIFICATE),
            CKA_CERTIFICATE_TYPE => number(CKC_X_509),
            CKA_CERTIFICATE_CATEGORY if depth == 0 => number(CK_CERTIFICATE_CATEGORY_TOKEN_USER),
            CKA_CERTIFICATE_CATEGORY => number(CK_CERTIFICATE_CATEGORY_AUTHORITY),
            CKA_LABEL => format!("{} issuer {depth}", self.token.name).into(),
            CKA_ID => vec![self.index + 1, depth.to_le_bytes()[0]],
            CKA_TRUSTED => flag(false),
            CKA_VALUE => certificate.value.clone(),
            CKA_SUBJECT => certificate.subject.clone(),
            CKA_ISSUER => certificate.issuer.clone(),
            CKA_SERIAL_NUMBER => certificate.serial_number.clone(),
            _ => return Err(CKR_ATTRIBUTE_TYPE_INVALID),
        })
    }

    fn key_attribute(&self, is_private: bool, kind: CK_ATTRIBUTE_TYPE) -> Outcome<Vec<u8>> {
        let key = &self.token.key;
        Ok(match (kind, key.parts()) {
            (CKA_CLASS, _) => number(if is_private { CKO_PRIVATE_KEY } else { CKO_PUBLIC_KEY }),
            (CKA_DERIVE | CKA_LOCAL, _) => flag(false),
            (CKA_SUBJECT, _) => self.chain.first().map(|it| it.subject.clone()).unwrap_or_default(),
            (CKA_KEY_GEN_MECHANISM, _) => number(CK_UNAVAILABLE_INFORMATION),
            (CKA_KEY_TYPE, KeyParts::Rsa { .. }) => number(CKK_RSA),
            (CKA_KEY_TYPE, KeyParts::Ecdsa { .. }) => number(CKK_EC),
            (CKA_KEY_TYPE, KeyParts::Ed25519(_)) => number(CKK_EC_EDWARDS),
            (CKA_MODULUS, KeyParts::Rsa { modulus, .. }) => modulus.into(),
            (CKA_PUBLIC_EXPONENT, KeyParts::Rsa { exponent, .. }) => exponent.into(),
            (CKA_MODULUS_BITS, KeyParts::Rsa { .. }) => number(key.bits() as CK_ULONG),
            (CKA_EC_PARAMS, KeyParts::Ecdsa { curve, .. }) => curve.oid.into(),
            (CKA_EC_PARAMS, KeyParts::Ed25519(_)) => EDWARDS25519.into(),
            (CKA_EC_POINT, KeyParts::Ecdsa { point, .. } | KeyParts::Ed25519(point)) => {
                octet_string(point)
            }
            // Programs verify and encrypt by themselves.
            (CKA_VERIFY | CKA_VERIFY_RECOVER | CKA_ENCRYPT | CKA_WRAP, _) if !is_private => {
                flag(false)
            }
            _ if !is_private => return Err(CKR_ATTRIBUTE_TYPE_INVALID),
            (CKA_SIGN | CKA_SENSITIVE, _) => flag(true),
            (CKA_DECRYPT, parts) => flag(matches!(parts, KeyParts::Rsa { .. })),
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
