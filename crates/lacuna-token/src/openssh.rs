//! OpenSSH's own format.

use lacuna_protocol::token::{CURVES, PublicKey};
use ssh_key::private::KeypairData;
use ssh_key::{Algorithm, Cipher, Kdf, PrivateKey};

use crate::{KeyFileError, TokenKey};

/// So many rounds take about a minute. `ssh-keygen` chooses 16 or 24 unless it is told otherwise.
const MAX_ROUNDS: u32 = 10_000;

fn cipher_name(bytes: &[u8]) -> Option<&str> {
    let (len, rest) = bytes.strip_prefix(b"openssh-key-v1\0")?.split_first_chunk()?;
    str::from_utf8(rest.get(..u32::from_be_bytes(*len) as usize)?).ok()
}

/// Refuses what it can before the user is asked for a passphrase.
pub fn parse(bytes: &[u8]) -> Result<PrivateKey, KeyFileError> {
    if let Some(name) = cipher_name(bytes).filter(|name| Cipher::new(name).is_err()) {
        return Err(KeyFileError::unknown_cipher(name));
    }
    let key = PrivateKey::from_bytes(bytes).or(Err(KeyFileError::Damaged))?;
    match (key.algorithm(), key.kdf()) {
        (_, Kdf::Bcrypt { rounds, .. }) if *rounds > MAX_ROUNDS => Err(KeyFileError::TooManyRounds),
        (Algorithm::Rsa { .. } | Algorithm::Ecdsa { .. } | Algorithm::Ed25519, _) => Ok(key),
        _ => Err(KeyFileError::OtherKind),
    }
}

pub fn unlock(key: &PrivateKey, passphrase: &[u8]) -> Result<TokenKey, KeyFileError> {
    let plain = if key.is_encrypted() { key.decrypt(passphrase) } else { Ok(key.clone()) };
    let (key, stated) = match plain.or(Err(KeyFileError::Damaged))?.key_data() {
        KeypairData::Rsa(pair) => {
            let (public, private) = (pair.public(), pair.private());
            let numbers =
                [public.n(), public.e(), private.d(), private.p(), private.q(), private.iqmp()];
            return TokenKey::from_rsa(numbers.map(|it| it.as_bytes()));
        }
        KeypairData::Ecdsa(pair) => {
            let curve = CURVES.iter().find(|it| it.ssh_name == pair.curve().as_str());
            let curve = curve.ok_or(KeyFileError::OtherKind)?;
            let key = TokenKey::from_ecdsa(curve, pair.private_key_bytes())?;
            (key, (curve.key)(pair.public_key_bytes().into()))
        }
        KeypairData::Ed25519(pair) => (
            TokenKey::from_ed25519(&pair.private.to_bytes())?,
            PublicKey::Ed25519(pair.public.0.into()),
        ),
        _ => return Err(KeyFileError::OtherKind),
    };
    (*key.public() == stated).then_some(key).ok_or(KeyFileError::Damaged)
}
