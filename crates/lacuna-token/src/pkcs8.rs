//! What AWS-LC lacks for an encrypted PKCS#8 key: scrypt, and the name of a cipher that it does not know.

use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::der::{Decode, ErrorKind};
use pkcs8::pkcs5::EncryptionScheme;
use pkcs8::pkcs5::pbes2::PBES2_OID;

use crate::key::algorithm_name;
use crate::{KeyFileError, MAX_KDF_MEMORY};

/// Returns the plain PKCS#8 key, or `None` if the file does not use scrypt.
pub fn decrypt_scrypt(der: &[u8], passphrase: &[u8]) -> Result<Option<Vec<u8>>, KeyFileError> {
    let Ok(file) = EncryptedPrivateKeyInfoRef::from_der(der) else { return Ok(None) };
    let Some(cost) = file.encryption_algorithm.pbes2().and_then(|it| it.kdf.scrypt()) else {
        return Ok(None);
    };
    // The lanes run one after the other, so counting them limits the time as well.
    let factors = [128, cost.block_size.into(), cost.parallelization.into()];
    if factors.into_iter().fold(cost.cost_parameter, u64::saturating_mul) > MAX_KDF_MEMORY {
        return Err(KeyFileError::TooMuchMemory);
    }
    let plain = file.decrypt(passphrase).or(Err(KeyFileError::Damaged))?;
    Ok(Some(plain.as_bytes().into()))
}

/// Names the first cipher that is not known, in a PKCS#8 key or anywhere in a PKCS#12 file.
pub fn unknown_algorithm(der: &[u8]) -> Option<String> {
    // Its sequence has a header of two bytes, and the identifier another.
    const HEADERS: usize = 4;
    let pbes2 = PBES2_OID.as_bytes();
    let starts = (0..der.len())
        .filter(|start| der.get(start + HEADERS..).is_some_and(|rest| rest.starts_with(pbes2)));
    let mut schemes = starts.filter_map(|it| der.get(it..it + 2 + usize::from(der[it + 1])));
    schemes.find_map(|scheme| match EncryptionScheme::from_der(scheme).err()?.kind() {
        ErrorKind::OidUnknown { oid } => {
            Some(algorithm_name(oid.as_bytes()).unwrap_or(oid.to_string()))
        }
        _ => None,
    })
}
