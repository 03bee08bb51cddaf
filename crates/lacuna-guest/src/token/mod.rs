//! What the guest can ask of its tokens. A program asks the agent, and the agent the monitor, each with
//! one [`TokenRequest`] at a time on a stream. As in [`crate::messages`], variants are only ever added.

mod curve;
mod hash;
pub mod ssh;

use std::io;
use std::ops::Range;
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};

pub use self::curve::{CURVES, Curve};
pub use self::hash::{Hash, Hasher};
use lacuna_base::frame;

pub const SOCKET: &str = "/run/lacuna/token.sock";
pub const SSH_SOCKET: &str = "/run/lacuna/ssh-agent.sock";
pub const MODULE: &str = "lacuna-pkcs11.so";
pub const MODULE_PATH: &str = "/usr/local/lib/lacuna-pkcs11.so";

/// The vsock ports of the agent's streams, the same at both ends. In the guest, only root can bind them.
pub const STREAM_PORTS: Range<u32> = 896..960;
pub const MAX_TOKENS: usize = 32;
/// The limit for what Ed25519 signs. Every other scheme signs a digest.
pub const MAX_MESSAGE: usize = 1 << 20;
/// The length of SHA-512's DigestInfo. A guest that chose more than a third of the block could combine signatures
/// into forgeries.
pub const MAX_PKCS1_INPUT: usize = 83;
/// The most X.509 certificates of one token.
pub const MAX_CHAIN: usize = 8;
pub const MAX_CERTIFICATE: usize = 48 << 10;
pub const MAX_LABEL: usize = 4096;
/// The limit for the frame of a request or a reply.
pub const MAX_TOKEN_FRAME: usize = MAX_MESSAGE + 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub key: PublicKey,
}

/// Numbers are big-endian, without leading zeros.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PublicKey {
    Rsa {
        modulus: Vec<u8>,
        exponent: Vec<u8>,
    },
    /// The uncompressed point.
    P256(Vec<u8>),
    Ed25519(Vec<u8>),
    P384(Vec<u8>),
    P521(Vec<u8>),
}

/// A public key, with ECDSA's curves as one case.
#[derive(Clone, Copy)]
pub enum KeyParts<'a> {
    Rsa { modulus: &'a [u8], exponent: &'a [u8] },
    Ecdsa { curve: &'static Curve, point: &'a [u8] },
    Ed25519(&'a [u8]),
}

/// What vouches for a token's key.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificates {
    /// OpenSSH's certificate, as an agent lists it.
    pub ssh: Option<Vec<u8>>,
    /// The key's own certificate comes first, and each further one has issued the one before it.
    pub x509: Vec<X509Certificate>,
}

/// Each field is in DER.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct X509Certificate {
    pub value: Vec<u8>,
    pub subject: Vec<u8>,
    pub issuer: Vec<u8>,
    pub serial_number: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Scheme {
    /// Signs a DigestInfo.
    Pkcs1,
    /// Signs a digest.
    Pss { hash: Hash, mask: Hash, salt: u16 },
    /// Signs a digest, and gives r and s, each as long as a coordinate of the curve.
    Ecdsa,
    /// Signs a whole message.
    Eddsa,
    /// Decrypts.
    Oaep { hash: Hash, mask: Hash, label: Vec<u8> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KeyOperation {
    /// The token's index in [`TokenReply::Tokens`].
    pub token: usize,
    pub scheme: Scheme,
    pub input: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum TokenRequest {
    List,
    Use(KeyOperation),
    /// Of the token with this index.
    Certificates(usize),
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub enum TokenReply {
    Tokens(Vec<Token>),
    Output(Vec<u8>),
    Refused(TokenRefusal),
    Certificates(Certificates),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TokenRefusal {
    /// The key was not used, since it does not take that scheme or that input.
    Unfit,
    /// The user has said no, or could not be told.
    Denied,
    /// The operation failed, as it does for a ciphertext that is not this key's. The guest is never told why.
    Failed,
}

impl PublicKey {
    pub fn parts(&self) -> KeyParts<'_> {
        match self {
            Self::Rsa { modulus, exponent } => KeyParts::Rsa { modulus, exponent },
            Self::P256(point) => KeyParts::Ecdsa { curve: &CURVES[0], point },
            Self::P384(point) => KeyParts::Ecdsa { curve: &CURVES[1], point },
            Self::P521(point) => KeyParts::Ecdsa { curve: &CURVES[2], point },
            Self::Ed25519(point) => KeyParts::Ed25519(point),
        }
    }

    /// The length of a signature, and the most that a decryption gives.
    pub fn output_len(&self) -> usize {
        if let Self::Rsa { modulus, .. } = self {
            modulus.len()
        } else {
            2 * self.bits().div_ceil(8)
        }
    }

    pub fn bits(&self) -> usize {
        match self.parts() {
            KeyParts::Rsa { modulus, .. } => {
                8 * modulus.len() - modulus.first().map_or(0, |it| it.leading_zeros() as usize)
            }
            KeyParts::Ecdsa { curve, .. } => curve.bits,
            KeyParts::Ed25519(_) => 255,
        }
    }

    pub fn takes(&self, scheme: &Scheme, input_len: usize) -> bool {
        match (self, scheme) {
            (Self::Rsa { .. }, Scheme::Pkcs1) => input_len <= MAX_PKCS1_INPUT,
            (Self::Rsa { .. }, Scheme::Pss { hash, salt, .. }) => {
                let room = self.bits().saturating_sub(1).div_ceil(8);
                input_len == hash.size() && input_len + usize::from(*salt) + 2 <= room
            }
            (Self::Rsa { modulus, .. }, Scheme::Oaep { label, .. }) => {
                input_len == modulus.len() && label.len() <= MAX_LABEL
            }
            (Self::P256(_) | Self::P384(_) | Self::P521(_), Scheme::Ecdsa) => {
                (1..=Hash::Sha512.size().max(self.output_len() / 2)).contains(&input_len)
            }
            (Self::Ed25519(_), Scheme::Eddsa) => input_len <= MAX_MESSAGE,
            _ => false,
        }
    }
}

/// For a program in the guest. Each request has its own stream, so neither threads nor forks share one.
pub fn ask(request: &TokenRequest) -> io::Result<TokenReply> {
    let agent = UnixStream::connect(SOCKET)?;
    frame::send(&agent, request)?;
    frame::receive(&agent, MAX_TOKEN_FRAME)
}

impl TokenReply {
    pub fn into_tokens(self) -> Vec<Token> {
        if let Self::Tokens(tokens) = self { tokens } else { Vec::new() }
    }

    pub fn into_certificates(self) -> Certificates {
        if let Self::Certificates(all) = self { all } else { Certificates::default() }
    }

    pub fn into_output(self) -> Result<Vec<u8>, TokenRefusal> {
        match self {
            Self::Output(output) => Ok(output),
            Self::Refused(refusal) => Err(refusal),
            Self::Tokens(_) | Self::Certificates(_) => Err(TokenRefusal::Failed),
        }
    }
}
