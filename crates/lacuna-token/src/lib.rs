//! The cryptographic token, after virtio-ct: it holds private keys, and gives out only what they sign and decrypt.

mod file;
mod key;
mod log;
mod openssh;
mod pool;

pub use self::file::{KeyFile, MAX_FILE};
pub use self::key::TokenKey;
pub use self::log::TokenLog;
pub use self::pool::TokenPool;

/// Why a file gives no key. None quotes the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyFileError {
    #[error("it has more than 1 MiB, and is no key")]
    TooLong,
    #[error("it is not text in UTF-8; a key in DER needs `openssl pkey -inform DER`")]
    NotText,
    #[error("it is a public key or a certificate; name the private key's file")]
    Public,
    #[error("it has no line -----BEGIN … PRIVATE KEY-----, as `openssl` and `ssh-keygen` write")]
    NoKey,
    #[error("it has more than one private key; give each its own file and its own --token")]
    Several,
    #[error("the key is damaged or cut short")]
    Damaged,
    #[error("the passphrase is wrong, or the key is damaged")]
    WrongPassphrase,
    #[error("its encryption is of an unknown kind; `openssl pkcs8 -topk8` writes it anew")]
    UnknownEncryption,
    #[error("its passphrase takes more than 10,000 rounds; lower them with `ssh-keygen -p -a 100`")]
    TooManyRounds,
    #[error("a token takes only RSA, ECDSA P-256 and Ed25519 keys")]
    OtherKind,
    #[error("it is RSA with {0} bits, and a token takes 2,048 to 4,096")]
    OtherSize(usize),
}
