//! The cryptographic token, after virtio-ct: it holds private keys, and gives out only what they sign and decrypt.

mod file;
mod key;
mod log;
mod openssh;
mod pkcs8;
mod pool;
mod putty;

pub use self::file::{KeyFile, MAX_FILE};
pub use self::key::TokenKey;
pub use self::log::TokenLog;
pub use self::pool::TokenPool;

/// Why a file gives no key. None quotes more of the file than a cipher's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyFileError {
    #[error("it has more than 1 MiB, and is no key")]
    TooLong,
    #[error("it is text in UTF-16; save it as UTF-8")]
    Utf16,
    #[error("it is a public key or a certificate; name the private key's file")]
    Public,
    #[error("it has no private key in PEM, DER, PKCS#12, or OpenSSH's or PuTTY's format")]
    NoKey,
    #[error("it has more than one private key; give each its own file and its own --token")]
    Several,
    #[error("the key is damaged or cut short")]
    Damaged,
    #[error("the passphrase is wrong, or the key is damaged")]
    WrongPassphrase,
    #[error("it is encrypted with {0}, which Lacuna lacks; encrypt it anew with AES")]
    UnknownCipher(String),
    #[error("its passphrase takes more than 64 MiB of memory to check; encrypt it anew with less")]
    TooMuchMemory,
    #[error(
        "its passphrase takes over a minute to check; use fewer rounds, as with `ssh-keygen -p -a 100`"
    )]
    TooManyRounds,
    #[error("a token takes only RSA, Ed25519, and ECDSA on P-256, P-384 or P-521")]
    OtherKind,
    #[error("it is RSA with {0} bits, and a token takes 2,048 to 4,096")]
    OtherSize(usize),
}

/// The most that scrypt or Argon2 may take. `openssl` chooses 16 MiB, and PuTTY 8.
const MAX_KDF_MEMORY: u64 = 64 << 20;

impl KeyFileError {
    /// The name comes from the file, so only one that looks like a cipher's is repeated.
    fn unknown_cipher(name: &str) -> Self {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.@".contains(it);
        let is_name = (1..=40).contains(&name.len()) && name.chars().all(is_plain);
        Self::UnknownCipher(if is_name { name } else { "a cipher" }.into())
    }
}
