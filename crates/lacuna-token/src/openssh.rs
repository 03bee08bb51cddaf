//! OpenSSH's own format.

use lacuna_protocol::token::PublicKey;
use ssh_key::private::{EcdsaKeypair, KeypairData};
use ssh_key::{Algorithm, EcdsaCurve, Kdf, PrivateKey};

use crate::{KeyFileError, TokenKey};

/// So many rounds take about a minute. `ssh-keygen` chooses 16 or 24 unless it is told otherwise.
const MAX_ROUNDS: u32 = 10_000;

/// Refuses what it can before the user is asked for a passphrase.
pub fn parse(bytes: &[u8]) -> Result<PrivateKey, KeyFileError> {
    let key = PrivateKey::from_bytes(bytes).or(Err(KeyFileError::Damaged))?;
    match (key.algorithm(), key.kdf()) {
        (_, Kdf::Bcrypt { rounds, .. }) if *rounds > MAX_ROUNDS => Err(KeyFileError::TooManyRounds),
        (Algorithm::Rsa { .. } | Algorithm::Ed25519, _) => Ok(key),
        (Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 }, _) => Ok(key),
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
        KeypairData::Ecdsa(EcdsaKeypair::NistP256 { public, private }) => {
            (TokenKey::from_p256(private.as_slice())?, PublicKey::P256(public.as_bytes().into()))
        }
        KeypairData::Ed25519(pair) => (
            TokenKey::from_ed25519(&pair.private.to_bytes())?,
            PublicKey::Ed25519(pair.public.0.into()),
        ),
        _ => return Err(KeyFileError::OtherKind),
    };
    (*key.public() == stated).then_some(key).ok_or(KeyFileError::Damaged)
}
