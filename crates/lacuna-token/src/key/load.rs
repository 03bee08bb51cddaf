//! Makes a key, and checks its kind and its size.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use aws_lc_sys::*;
use lacuna_protocol::token::{CURVES, Curve, PublicKey};

use super::{Owned, TokenKey, succeeds};
use crate::KeyFileError;

const RSA_BITS: std::ops::RangeInclusive<usize> = 2048..=4096;

/// `passphrase` points to a `&[u8]`.
unsafe extern "C" fn give_passphrase(
    buffer: *mut c_char,
    room: c_int,
    _: c_int,
    passphrase: *mut c_void,
) -> c_int {
    // SAFETY: `from_pem` passes that pointer, and AWS-LC a buffer with that much room.
    unsafe {
        let passphrase = *passphrase.cast::<&[u8]>();
        let Some(len) = c_int::try_from(passphrase.len()).ok().filter(|len| *len <= room) else {
            return -1;
        };
        buffer.copy_from_nonoverlapping(passphrase.as_ptr().cast(), passphrase.len());
        len
    }
}

/// Empties this thread's queue of errors.
fn cause_of_failure() -> KeyFileError {
    // SAFETY: the call takes no argument.
    let queue = std::iter::repeat_with(|| unsafe { ERR_get_error() }).take_while(|it| *it != 0);
    let causes =
        queue.filter_map(|it| match ((it >> 24).cast_signed(), (it & 0xfff).cast_signed()) {
            (ERR_LIB_EVP, EVP_R_UNSUPPORTED_ALGORITHM | EVP_R_UNKNOWN_PUBLIC_KEY_TYPE)
            | (ERR_LIB_EC, EC_R_UNKNOWN_GROUP) => Some(KeyFileError::OtherKind),
            (ERR_LIB_PEM, PEM_R_UNSUPPORTED_ENCRYPTION)
            | (
                ERR_LIB_PKCS8,
                PKCS8_R_UNKNOWN_ALGORITHM
                | PKCS8_R_UNSUPPORTED_CIPHER
                | PKCS8_R_UNSUPPORTED_KEY_DERIVATION_FUNCTION
                | PKCS8_R_UNSUPPORTED_PRF,
            ) => Some(KeyFileError::unknown_cipher("")),
            (ERR_LIB_PKCS12, PKCS12_R_MAC_VERIFY_FAILURE) => Some(KeyFileError::WrongPassphrase),
            (ERR_LIB_PKCS8, PKCS8_R_MULTIPLE_PRIVATE_KEYS_IN_PKCS12) => Some(KeyFileError::Several),
            _ => None,
        });
    causes.last().unwrap_or(KeyFileError::Damaged)
}

/// `oid` is the content of an object identifier.
pub fn algorithm_name(oid: &[u8]) -> Option<String> {
    let oid = CBS { data: oid.as_ptr(), len: oid.len() };
    // SAFETY: the first call reads the bytes, and the second returns a static string or null.
    unsafe {
        let known = Some(OBJ_cbs2nid(&raw const oid)).filter(|it| *it != NID_undef)?;
        let name = OBJ_nid2sn(known);
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
    }
}

fn number(bytes: &[u8]) -> Option<Owned<BIGNUM>> {
    // SAFETY: it reads the slice, and returns a new number.
    unsafe { Owned::new(BN_bin2bn(bytes.as_ptr(), bytes.len(), null_mut()), BN_free) }
}

/// The exponent that the Chinese remainder theorem uses with this prime.
fn reduced(exponent: &Owned<BIGNUM>, prime: &[u8]) -> Option<Owned<BIGNUM>> {
    let (order, remainder) = (number(prime)?, number(&[])?);
    // SAFETY: each object is live, and the quotient may be null.
    unsafe {
        let scratch = Owned::new(BN_CTX_new(), BN_CTX_free)?;
        succeeds(BN_sub_word(order.get(), 1))?;
        succeeds(BN_div(null_mut(), remainder.get(), exponent.get(), order.get(), scratch.get()))?;
    }
    Some(remainder)
}

fn rsa([n, e, d, p, q, inverse]: [&[u8]; 6]) -> Option<Owned<EVP_PKEY>> {
    let d = number(d)?;
    let (dp, dq) = (reduced(&d, p)?, reduced(&d, q)?);
    let numbers = [number(n)?, number(e)?, d, number(p)?, number(q)?, dp, dq, number(inverse)?];
    let [n, e, d, p, q, dp, dq, inverse] = numbers.each_ref().map(Owned::get);
    // SAFETY: the key copies the numbers, and checks that they agree. The wrapper takes a reference of its own.
    unsafe {
        let rsa = Owned::new(RSA_new_private_key(n, e, d, p, q, dp, dq, inverse), RSA_free)?;
        let key = Owned::new(EVP_PKEY_new(), EVP_PKEY_free)?;
        succeeds(EVP_PKEY_set1_RSA(key.get(), rsa.get())).map(|()| key)
    }
}

fn public_half(key: &Owned<EVP_PKEY>) -> Option<PublicKey> {
    // SAFETY: each part belongs to the key, and is asked for only from a key of its kind. Each buffer has
    // the room that its call is told, or that the call before has named.
    unsafe {
        let digits = |number| {
            let mut bytes = vec![0; BN_num_bytes(number) as usize];
            BN_bn2bin(number, bytes.as_mut_ptr());
            bytes
        };
        match EVP_PKEY_id(key.get()) {
            EVP_PKEY_RSA => {
                let rsa = EVP_PKEY_get0_RSA(key.get());
                let (modulus, exponent) = (digits(RSA_get0_n(rsa)), digits(RSA_get0_e(rsa)));
                Some(PublicKey::Rsa { modulus, exponent })
            }
            EVP_PKEY_EC => {
                let pair = EVP_PKEY_get0_EC_KEY(key.get());
                let (group, point) = (EC_KEY_get0_group(pair), EC_KEY_get0_public_key(pair));
                let names = [NID_X9_62_prime256v1, NID_secp384r1, NID_secp521r1];
                let curve =
                    &CURVES[names.iter().position(|it| *it == EC_GROUP_get_curve_name(group))?];
                let len = 1 + 2 * curve.bits.div_ceil(8);
                let (form, mut bytes) =
                    (point_conversion_form_t::POINT_CONVERSION_UNCOMPRESSED, vec![0; len]);
                (EC_POINT_point2oct(group, point, form, bytes.as_mut_ptr(), len, null_mut()) == len)
                    .then(|| (curve.key)(bytes))
            }
            EVP_PKEY_ED25519 => {
                let (mut bytes, mut len) = (vec![0; 32], 32);
                succeeds(EVP_PKEY_get_raw_public_key(key.get(), bytes.as_mut_ptr(), &raw mut len))?;
                Some(PublicKey::Ed25519(bytes))
            }
            _ => None,
        }
    }
}

impl TokenKey {
    pub(super) fn new(private: Option<Owned<EVP_PKEY>>) -> Result<Self, KeyFileError> {
        let cause = cause_of_failure();
        let private = private.ok_or(cause)?;
        let public = public_half(&private).ok_or(KeyFileError::OtherKind)?;
        if matches!(public, PublicKey::Rsa { .. }) && !RSA_BITS.contains(&public.bits()) {
            return Err(KeyFileError::OtherSize(public.bits()));
        }
        // The random generator is started now, since its first use needs system calls that the pool's threads may not
        // make.
        // SAFETY: it fills the one byte.
        unsafe { RAND_bytes(&mut 0, 1) };
        Ok(Self { private, public, chain: Vec::new() })
    }

    pub(crate) fn from_pem(text: &str, mut passphrase: &[u8]) -> Result<Self, KeyFileError> {
        let (len, passphrase) = (text.len().cast_signed(), (&raw mut passphrase).cast());
        // SAFETY: the text and the passphrase outlive the calls, which return new objects.
        Self::new(unsafe {
            Owned::new(BIO_new_mem_buf(text.as_ptr().cast(), len), BIO_vfree).and_then(|text| {
                let text = text.get();
                let key =
                    PEM_read_bio_PrivateKey(text, null_mut(), Some(give_passphrase), passphrase);
                Owned::new(key, EVP_PKEY_free)
            })
        })
    }

    /// Takes n, e, d, p, q and the inverse of q.
    pub(crate) fn from_rsa(numbers: [&[u8]; 6]) -> Result<Self, KeyFileError> {
        Self::new(rsa(numbers))
    }

    pub(crate) fn from_ecdsa(curve: &Curve, scalar: &[u8]) -> Result<Self, KeyFileError> {
        // RFC 5915's ECPrivateKey, from which AWS-LC works out the point. Each length fits DER's short form.
        let tagged =
            |tag, content: &[u8]| [&[tag, content.len().to_le_bytes()[0]], content].concat();
        let elements = [tagged(0x02, &[1]), tagged(0x04, scalar), tagged(0xa0, curve.oid)];
        let der = tagged(0x30, &elements.concat());
        let len = der.len().try_into().or(Err(KeyFileError::Damaged))?;
        // SAFETY: it reads that many bytes, and returns a new key.
        Self::new(unsafe {
            let key = d2i_PrivateKey(EVP_PKEY_EC, null_mut(), &mut der.as_ptr(), len);
            Owned::new(key, EVP_PKEY_free)
        })
    }

    pub(crate) fn from_ed25519(seed: &[u8; 32]) -> Result<Self, KeyFileError> {
        // SAFETY: it reads the seed, and returns a new key.
        Self::new(unsafe {
            let key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, null_mut(), seed.as_ptr(), 32);
            Owned::new(key, EVP_PKEY_free)
        })
    }
}
