//! The tokens as an SSH agent: it lists and signs, and takes no keys.

use std::io::{self, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Hash, KeyOperation, KeyParts, PublicKey, Scheme, Token, TokenReply, TokenRequest};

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

fn kind(key: &PublicKey) -> String {
    match key.parts() {
        KeyParts::Rsa { .. } => "ssh-rsa".into(),
        KeyParts::Ecdsa { curve, .. } => format!("ecdsa-sha2-{}", curve.ssh_name),
        KeyParts::Ed25519(_) => "ssh-ed25519".into(),
    }
}

fn fields(key: &PublicKey) -> Vec<u8> {
    match key.parts() {
        KeyParts::Rsa { modulus, exponent } => strings(&[&positive(exponent), &positive(modulus)]),
        KeyParts::Ecdsa { curve, point } => strings(&[curve.ssh_name.as_bytes(), point]),
        KeyParts::Ed25519(point) => strings(&[point]),
    }
}

fn blob(key: &PublicKey) -> Vec<u8> {
    [strings(&[kind(key).as_bytes()]), fields(key)].concat()
}

/// Whether this is an OpenSSH certificate for the key. Such a one starts with its kind, a nonce and the key's fields.
fn certifies(mut certificate: &[u8], key: &PublicKey) -> bool {
    let wanted = format!("{}-cert-v01@openssh.com", kind(key));
    take_string(&mut certificate) == Some(wanted.as_bytes())
        && take_string(&mut certificate).is_some()
        && certificate.starts_with(&fields(key))
}

/// Finds the key's certificate in the text of a `-cert.pub` file.
pub fn certificate_in(text: &str, key: &PublicKey) -> Option<Vec<u8>> {
    let words = text.split_whitespace().filter_map(|word| BASE64_STANDARD.decode(word).ok());
    words.into_iter().find(|it| certifies(it, key))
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
    let token = tokens
        .iter()
        .position(|token| blob(&token.key) == wanted || certifies(wanted, &token.key))?;
    let key = &tokens[token].key;
    let rsa =
        |name: &str, hash: Hash| (name.into(), Scheme::Pkcs1, hash.digest_info(&hash.of(message)));
    let (name, scheme, input) = match key.parts() {
        KeyParts::Rsa { .. } if flags & RSA_SHA2_256 != 0 => rsa("rsa-sha2-256", Hash::Sha256),
        KeyParts::Rsa { .. } if flags & RSA_SHA2_512 != 0 => rsa("rsa-sha2-512", Hash::Sha512),
        KeyParts::Rsa { .. } => rsa(&kind(key), Hash::Sha1),
        KeyParts::Ecdsa { curve, .. } => (kind(key), Scheme::Ecdsa, curve.ssh_hash.of(message)),
        KeyParts::Ed25519(_) => (kind(key), Scheme::Eddsa, message.into()),
    };
    let mut signature =
        ask(&TokenRequest::Use(KeyOperation { token, scheme, input })).ok()?.into_output().ok()?;
    if let KeyParts::Ecdsa { .. } = key.parts() {
        let (r, s) = signature.split_at(signature.len() / 2);
        signature = strings(&[&positive(r), &positive(s)]);
    }
    Some([&[SIGNATURE], &*strings(&[&strings(&[name.as_bytes(), &signature])])].concat())
}

/// Each key is followed by its certificate, if it has one.
fn identities(ask: &impl Fn(&TokenRequest) -> io::Result<TokenReply>) -> Option<Vec<u8>> {
    let mut all = Vec::new();
    for (index, token) in ask(&TokenRequest::List).ok()?.into_tokens().iter().enumerate() {
        let certificate = ask(&TokenRequest::Certificates(index)).ok()?.into_certificates().ssh;
        let blobs = [blob(&token.key)].into_iter().chain(certificate);
        all.extend(blobs.map(|blob| strings(&[&blob, token.name.as_bytes()])));
    }
    Some([&[IDENTITIES][..], &count(all.len()), &all.concat()].concat())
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
            [REQUEST_IDENTITIES] => identities(&ask),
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
