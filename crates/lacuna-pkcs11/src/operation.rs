//! A signature or a decryption, from its mechanism to its result.

use cryptoki_sys::*;
use lacuna_guest::token::{
    self, Hash, Hasher, KeyOperation, MAX_LABEL, MAX_MESSAGE, PublicKey, Scheme, TokenRefusal,
    TokenRequest,
};

use crate::Outcome;

const SIGNATURES: [CK_MECHANISM_TYPE; 3] = [CKM_RSA_PKCS, CKM_RSA_PKCS_PSS, CKM_ECDSA];
/// What PKCS#11 calls each hash: alone, and in MGF1.
const HASHES: [(Hash, CK_MECHANISM_TYPE, CK_RSA_PKCS_MGF_TYPE); 5] = [
    (Hash::Sha1, CKM_SHA_1, CKG_MGF1_SHA1),
    (Hash::Sha224, CKM_SHA224, CKG_MGF1_SHA224),
    (Hash::Sha256, CKM_SHA256, CKG_MGF1_SHA256),
    (Hash::Sha384, CKM_SHA384, CKG_MGF1_SHA384),
    (Hash::Sha512, CKM_SHA512, CKG_MGF1_SHA512),
];
/// The mechanisms that hash and then sign, with a row for each of [`HASHES`] and a column for each of [`SIGNATURES`].
const HASHING: [[CK_MECHANISM_TYPE; 3]; 5] = [
    [CKM_SHA1_RSA_PKCS, CKM_SHA1_RSA_PKCS_PSS, CKM_ECDSA_SHA1],
    [CKM_SHA224_RSA_PKCS, CKM_SHA224_RSA_PKCS_PSS, CKM_ECDSA_SHA224],
    [CKM_SHA256_RSA_PKCS, CKM_SHA256_RSA_PKCS_PSS, CKM_ECDSA_SHA256],
    [CKM_SHA384_RSA_PKCS, CKM_SHA384_RSA_PKCS_PSS, CKM_ECDSA_SHA384],
    [CKM_SHA512_RSA_PKCS, CKM_SHA512_RSA_PKCS_PSS, CKM_ECDSA_SHA512],
];

/// The mechanism without its hashing, and the hash.
pub fn split(mechanism: CK_MECHANISM_TYPE) -> (CK_MECHANISM_TYPE, Option<Hash>) {
    let place = HASHING.as_flattened().iter().position(|it| *it == mechanism);
    place.map_or((mechanism, None), |at| (SIGNATURES[at % 3], Some(HASHES[at / 3].0)))
}

pub fn mechanisms(key: &PublicKey) -> Vec<CK_MECHANISM_TYPE> {
    let plain = match key {
        PublicKey::Rsa { .. } => &[CKM_RSA_PKCS, CKM_RSA_PKCS_PSS, CKM_RSA_PKCS_OAEP][..],
        PublicKey::P256(_) | PublicKey::P384(_) | PublicKey::P521(_) => &[CKM_ECDSA],
        PublicKey::Ed25519(_) => &[CKM_EDDSA],
    };
    let hashing = HASHING.into_iter().flatten();
    plain.iter().copied().chain(hashing.filter(|it| plain.contains(&split(*it).0))).collect()
}

pub fn about(key: &PublicKey, mechanism: CK_MECHANISM_TYPE) -> Outcome<CK_MECHANISM_INFO> {
    let flags = match split(mechanism).0 {
        _ if !mechanisms(key).contains(&mechanism) => return Err(CKR_MECHANISM_INVALID),
        CKM_RSA_PKCS_OAEP => CKF_DECRYPT,
        CKM_ECDSA => CKF_SIGN | CKF_EC_F_P | CKF_EC_OID | CKF_EC_UNCOMPRESS,
        _ => CKF_SIGN,
    };
    let bits = key.bits() as CK_ULONG;
    Ok(CK_MECHANISM_INFO { ulMinKeySize: bits, ulMaxKeySize: bits, flags })
}

fn hashes(alone: CK_MECHANISM_TYPE, mask: CK_RSA_PKCS_MGF_TYPE) -> Option<(Hash, Hash)> {
    let (hash, ..) = HASHES.into_iter().find(|(_, name, _)| *name == alone)?;
    let (mask, ..) = HASHES.into_iter().find(|(.., name)| *name == mask)?;
    Some((hash, mask))
}

pub fn pss(parameters: CK_RSA_PKCS_PSS_PARAMS) -> Option<Scheme> {
    let (hash, mask) = hashes(parameters.hashAlg, parameters.mgf)?;
    Some(Scheme::Pss { hash, mask, salt: parameters.sLen.try_into().ok()? })
}

pub fn oaep(parameters: CK_RSA_PKCS_OAEP_PARAMS, label: &[u8]) -> Option<Scheme> {
    let (hash, mask) = hashes(parameters.hashAlg, parameters.mgf)?;
    (label.len() <= MAX_LABEL).then(|| Scheme::Oaep { hash, mask, label: label.into() })
}

pub struct Operation {
    work: KeyOperation,
    hashing: Option<(Hash, Hasher)>,
    /// Kept for a caller whose buffer was too small, so that the key is used once.
    pub output: Option<Vec<u8>>,
}

impl Operation {
    pub fn new(index: u8, key: &PublicKey, scheme: Scheme, hash: Option<Hash>) -> Outcome<Self> {
        if let Scheme::Pss { hash: named, .. } = scheme
            && (hash.is_some_and(|it| it != named) || !key.takes(&scheme, named.size()))
        {
            return Err(CKR_MECHANISM_PARAM_INVALID);
        }
        let work = KeyOperation { token: index.into(), scheme, input: Vec::new() };
        Ok(Self { work, hashing: hash.map(|hash| (hash, hash.start())), output: None })
    }

    pub fn add(&mut self, bytes: &[u8]) -> Outcome {
        match &mut self.hashing {
            Some((_, hasher)) => hasher.add(bytes),
            None if self.work.input.len() + bytes.len() > MAX_MESSAGE => {
                return Err(CKR_DATA_LEN_RANGE);
            }
            None => self.work.input.extend(bytes),
        }
        Ok(())
    }

    /// Takes the last of the input.
    pub fn finish(&mut self, bytes: &[u8]) -> Outcome<Vec<u8>> {
        self.add(bytes)?;
        let mut work = self.work.clone();
        if let Some((hash, hasher)) = &mut self.hashing {
            work.input = match work.scheme {
                Scheme::Pkcs1 => hash.digest_info(&hasher.finish()),
                _ => hasher.finish(),
            };
        }
        let decrypts = matches!(work.scheme, Scheme::Oaep { .. });
        let reply = token::ask(&TokenRequest::Use(work)).or(Err(CKR_DEVICE_ERROR))?;
        reply.into_output().map_err(|refusal| match (refusal, decrypts) {
            (TokenRefusal::Denied, _) => CKR_FUNCTION_REJECTED,
            (TokenRefusal::Unfit, false) => CKR_DATA_LEN_RANGE,
            (TokenRefusal::Unfit, true) => CKR_ENCRYPTED_DATA_LEN_RANGE,
            (TokenRefusal::Failed, false) => CKR_FUNCTION_FAILED,
            (TokenRefusal::Failed, true) => CKR_ENCRYPTED_DATA_INVALID,
        })
    }
}
