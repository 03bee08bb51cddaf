//! A signature or a decryption, from its mechanism to its result.

use cryptoki_sys::*;
use lacuna_guest::token::{
    self, Hash, Hasher, KeyOperation, MAX_LABEL, MAX_MESSAGE, PublicKey, Scheme, TokenRefusal,
    TokenRequest,
};

use crate::Outcome;

/// What PKCS#11 calls a hash: alone, in MGF1, and ahead of each kind of signature.
struct Names {
    hash: Hash,
    alone: CK_MECHANISM_TYPE,
    mask: CK_RSA_PKCS_MGF_TYPE,
    signatures: [CK_MECHANISM_TYPE; 3],
}

const SIGNATURES: [CK_MECHANISM_TYPE; 3] = [CKM_RSA_PKCS, CKM_RSA_PKCS_PSS, CKM_ECDSA];
const HASHES: [Names; 5] = [
    Names {
        hash: Hash::Sha1,
        alone: CKM_SHA_1,
        mask: CKG_MGF1_SHA1,
        signatures: [CKM_SHA1_RSA_PKCS, CKM_SHA1_RSA_PKCS_PSS, CKM_ECDSA_SHA1],
    },
    Names {
        hash: Hash::Sha224,
        alone: CKM_SHA224,
        mask: CKG_MGF1_SHA224,
        signatures: [CKM_SHA224_RSA_PKCS, CKM_SHA224_RSA_PKCS_PSS, CKM_ECDSA_SHA224],
    },
    Names {
        hash: Hash::Sha256,
        alone: CKM_SHA256,
        mask: CKG_MGF1_SHA256,
        signatures: [CKM_SHA256_RSA_PKCS, CKM_SHA256_RSA_PKCS_PSS, CKM_ECDSA_SHA256],
    },
    Names {
        hash: Hash::Sha384,
        alone: CKM_SHA384,
        mask: CKG_MGF1_SHA384,
        signatures: [CKM_SHA384_RSA_PKCS, CKM_SHA384_RSA_PKCS_PSS, CKM_ECDSA_SHA384],
    },
    Names {
        hash: Hash::Sha512,
        alone: CKM_SHA512,
        mask: CKG_MGF1_SHA512,
        signatures: [CKM_SHA512_RSA_PKCS, CKM_SHA512_RSA_PKCS_PSS, CKM_ECDSA_SHA512],
    },
];

/// The mechanism without its hashing, and the hash.
pub fn split(mechanism: CK_MECHANISM_TYPE) -> (CK_MECHANISM_TYPE, Option<Hash>) {
    let within = |names: &Names| {
        let column = names.signatures.iter().position(|it| *it == mechanism)?;
        Some((SIGNATURES[column], Some(names.hash)))
    };
    HASHES.iter().find_map(within).unwrap_or((mechanism, None))
}

pub fn mechanisms(key: &PublicKey) -> Vec<CK_MECHANISM_TYPE> {
    let plain = match key {
        PublicKey::Rsa { .. } => &[CKM_RSA_PKCS, CKM_RSA_PKCS_PSS, CKM_RSA_PKCS_OAEP][..],
        PublicKey::P256(_) => &[CKM_ECDSA],
        PublicKey::Ed25519(_) => &[CKM_EDDSA],
    };
    let hashing = HASHES.iter().flat_map(|names| names.signatures);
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
    let hash = HASHES.iter().find(|it| it.alone == alone)?.hash;
    Some((hash, HASHES.iter().find(|it| it.mask == mask)?.hash))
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
