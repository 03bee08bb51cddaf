//! The tokens as an SSH agent: it lists and signs, and takes no keys.

use std::io::{self, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Hash, KeyOperation, PublicKey, Scheme, Token, TokenReply, TokenRequest};

const FAILURE: u8 = 5;
const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGNATURE: u8 = 14;
const RSA_SHA2_256: u32 = 2;
const RSA_SHA2_512: u32 = 4;
/// OpenSSH's agent has the same limit.
const LONGEST_MESSAGE: u32 = 256 << 10;

fn count(number: usize) -> [u8; 4] {
    u32::try_from(number).unwrap_or(u32::MAX).to_be_bytes()
}

fn strings(all: &[&[u8]]) -> Vec<u8> {
    all.iter().flat_map(|bytes| [&count(bytes.len()), *bytes].concat()).collect()
}

/// The contents of an mpint.
fn positive(number: &[u8]) -> Vec<u8> {
    let digits = &number[number.iter().take_while(|it| **it == 0).count()..];
    let sign = digits.first().filter(|it| **it >= 0x80).map(|_| 0);
    sign.into_iter().chain(digits.iter().copied()).collect()
}

fn take_number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?))
}

fn take_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_number(rest)?;
    rest.split_off(..len as usize)
}

fn kind(key: &PublicKey) -> &'static str {
    match key {
        PublicKey::Rsa { .. } => "ssh-rsa",
        PublicKey::P256(_) => "ecdsa-sha2-nistp256",
        PublicKey::Ed25519(_) => "ssh-ed25519",
    }
}

fn blob(key: &PublicKey) -> Vec<u8> {
    let kind = kind(key).as_bytes();
    match key {
        PublicKey::Rsa { modulus, exponent } => {
            strings(&[kind, &positive(exponent), &positive(modulus)])
        }
        PublicKey::P256(point) => strings(&[kind, b"nistp256", point]),
        PublicKey::Ed25519(point) => strings(&[kind, point]),
    }
}

/// The key as a line of `authorized_keys`.
pub fn line(Token { name, key }: &Token) -> String {
    format!("{} {} {name}\n", kind(key), BASE64_STANDARD.encode(blob(key)))
}

fn sign(
    mut request: &[u8],
    ask: &impl Fn(&TokenRequest) -> io::Result<TokenReply>,
) -> Option<Vec<u8>> {
    let rest = &mut request;
    let wanted = take_string(rest)?;
    let message = take_string(rest)?;
    let flags = take_number(rest)?;
    let tokens = ask(&TokenRequest::List).ok()?.into_tokens();
    let token = tokens.iter().position(|token| blob(&token.key) == wanted)?;
    let key = &tokens[token].key;
    let rsa = |name, hash: Hash| (name, Scheme::Pkcs1, hash.digest_info(&hash.of(message)));
    let (name, scheme, input) = match key {
        PublicKey::Rsa { .. } if flags & RSA_SHA2_256 != 0 => rsa("rsa-sha2-256", Hash::Sha256),
        PublicKey::Rsa { .. } if flags & RSA_SHA2_512 != 0 => rsa("rsa-sha2-512", Hash::Sha512),
        PublicKey::Rsa { .. } => rsa(kind(key), Hash::Sha1),
        PublicKey::P256(_) => (kind(key), Scheme::Ecdsa, Hash::Sha256.of(message)),
        PublicKey::Ed25519(_) => (kind(key), Scheme::Eddsa, message.into()),
    };
    let mut signature =
        ask(&TokenRequest::Use(KeyOperation { token, scheme, input })).ok()?.into_output().ok()?;
    if let PublicKey::P256(_) = key {
        let (r, s) = signature.split_at_checked(32)?;
        signature = strings(&[&positive(r), &positive(s)]);
    }
    Some([&[SIGNATURE], &*strings(&[&strings(&[name.as_bytes(), &signature])])].concat())
}

fn identities(tokens: &[Token]) -> Vec<u8> {
    let each = tokens.iter().flat_map(|it| strings(&[&blob(&it.key), it.name.as_bytes()]));
    [IDENTITIES].into_iter().chain(count(tokens.len())).chain(each).collect()
}

/// Returns when the client has gone, or makes no sense.
pub fn serve(
    mut client: impl Read + Write,
    ask: impl Fn(&TokenRequest) -> io::Result<TokenReply>,
) -> io::Result<()> {
    loop {
        let mut len = [0; 4];
        client.read_exact(&mut len)?;
        let len @ ..=LONGEST_MESSAGE = u32::from_be_bytes(len) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let mut message = vec![0; len as usize];
        client.read_exact(&mut message)?;
        let answer = match &*message {
            [REQUEST_IDENTITIES] => {
                ask(&TokenRequest::List).ok().map(|it| identities(&it.into_tokens()))
            }
            [SIGN_REQUEST, request @ ..] => sign(request, &ask),
            _ => None,
        };
        client.write_all(&strings(&[&answer.unwrap_or(vec![FAILURE])]))?;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_as_in_rfc_4251() {
        let encoded = [&[0, 0][..], &[0, 0x7f, 0], &[0x80]].map(super::positive);
        assert_eq!(encoded, [&[][..], &[0x7f, 0], &[0, 0x80]]);
    }
}
