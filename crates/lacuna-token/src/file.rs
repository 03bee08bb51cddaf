//! Tells a key file's format by its content, and finds the private key among whatever else it has.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::putty::PuttyFile;
use crate::{KeyFileError, TokenKey, openssh, pkcs8};

/// A key may come with a chain of certificates.
pub const MAX_FILE: usize = 1 << 20;

const PKCS8: &str = "PRIVATE KEY";
const ENCRYPTED_PKCS8: &str = "ENCRYPTED PRIVATE KEY";
/// DER's tags.
const INTEGER: u8 = 0x02;
const OCTET_STRING: u8 = 0x04;
const SEQUENCE: u8 = 0x30;

pub struct KeyFile {
    contents: Contents,
    /// Those in a PEM file, in DER.
    certificates: Vec<Vec<u8>>,
}

enum Contents {
    Pem(PemBlock),
    Pkcs12 { der: Vec<u8>, is_encrypted: bool },
    OpenSsh(Box<ssh_key::PrivateKey>),
    Putty(PuttyFile),
}

struct PemBlock {
    label: String,
    headers: Vec<String>,
    der: Vec<u8>,
}

impl PemBlock {
    fn new(label: &str, der: &[u8]) -> Self {
        Self { label: label.into(), headers: Vec::new(), der: der.into() }
    }

    /// Each block whose label ends with `kind`.
    fn all_in(text: &str, kind: &str) -> Vec<Result<Self, KeyFileError>> {
        let (mut lines, mut blocks) = (text.lines().map(str::trim), Vec::new());
        while let Some(label) = lines.find_map(|line| {
            line.strip_prefix("-----BEGIN ")?.strip_suffix("-----").filter(|it| it.ends_with(kind))
        }) {
            let (end, mut has_ended) = (format!("-----END {label}-----"), false);
            let inside = lines.by_ref().take_while(|line| {
                has_ended = *line == end;
                !has_ended
            });
            let (headers, body): (Vec<_>, Vec<_>) =
                inside.map(String::from).partition(|line| line.contains(':'));
            let der = BASE64_STANDARD.decode(body.concat()).ok().filter(|_| has_ended);
            let block = der.map(|der| Self { label: label.into(), headers, der });
            blocks.push(block.ok_or(KeyFileError::Damaged));
        }
        blocks
    }

    /// In the one layout that AWS-LC reads.
    fn text(&self) -> String {
        let mut text = format!("-----BEGIN {}-----\n", self.label);
        if !self.headers.is_empty() {
            text += &format!("{}\n\n", self.headers.join("\n"));
        }
        self.der.chunks(48).for_each(|line| text += &(BASE64_STANDARD.encode(line) + "\n"));
        format!("{text}-----END {}-----\n", self.label)
    }

    fn unlock(&self, passphrase: &[u8]) -> Result<TokenKey, KeyFileError> {
        if self.label == ENCRYPTED_PKCS8
            && let Some(plain) = pkcs8::decrypt_scrypt(&self.der, passphrase)?
        {
            return TokenKey::from_pem(&Self::new(PKCS8, &plain).text(), b"");
        }
        TokenKey::from_pem(&self.text(), passphrase).map_err(|error| {
            let stated = self.headers.iter().find_map(|it| it.strip_prefix("DEK-Info: "));
            let stated = stated.and_then(|it| it.split(',').next()).map(String::from);
            name_cipher(error, stated.or_else(|| pkcs8::unknown_algorithm(&self.der)))
        })
    }
}

/// AWS-LC says only that it lacks a cipher.
fn name_cipher(error: KeyFileError, name: Option<String>) -> KeyFileError {
    match (error, name) {
        (KeyFileError::UnknownCipher(_), Some(name)) => KeyFileError::unknown_cipher(&name),
        (error, _) => error,
    }
}

/// What follows the tag and the length of a DER value, and that length. BER, which PKCS#12 allows, may state none.
fn past_header(der: &[u8]) -> Option<(&[u8], usize)> {
    let [_, first, rest @ ..] = der else { return None };
    let Some(count) = first.checked_sub(0x80) else { return Some((rest, (*first).into())) };
    let (digits, rest) = rest.split_at_checked(count.into())?;
    Some((rest, digits.iter().fold(0, |len, digit| len << 8 | usize::from(*digit))))
}

/// Each of these formats is a sequence, whose first two elements tell it from the others.
fn parse_der(der: &[u8]) -> Result<Contents, KeyFileError> {
    let elements = past_header(der).ok_or(KeyFileError::NoKey)?.0;
    let label = match elements {
        [INTEGER, 1, 3, SEQUENCE, ..] => {
            let is_encrypted =
                TokenKey::from_pkcs12(der, b"").err() == Some(KeyFileError::WrongPassphrase);
            return Ok(Contents::Pkcs12 { der: der.into(), is_encrypted });
        }
        [INTEGER, 1, _, SEQUENCE, ..] => PKCS8,
        [INTEGER, 1, _, OCTET_STRING, ..] => "EC PRIVATE KEY",
        [INTEGER, 1, _, INTEGER, ..] => "RSA PRIVATE KEY",
        [SEQUENCE, ..] => match past_header(elements).and_then(|(rest, len)| rest.get(len)) {
            Some(&OCTET_STRING) => ENCRYPTED_PKCS8,
            Some(_) => return Err(KeyFileError::Public),
            None => return Err(KeyFileError::Damaged),
        },
        _ => return Err(KeyFileError::NoKey),
    };
    Ok(Contents::Pem(PemBlock::new(label, der)))
}

fn is_public(text: &str) -> bool {
    ["PUBLIC KEY", "CERTIFICATE", " AAAA"].iter().any(|sign| text.contains(sign))
}

impl KeyFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, KeyFileError> {
        if bytes.len() > MAX_FILE {
            return Err(KeyFileError::TooLong);
        }
        // Outside its blocks, a PEM file can have names in any encoding.
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let mut keys = PemBlock::all_in(text, PKCS8).into_iter();
        let contents = match (keys.next().transpose()?, bytes) {
            _ if keys.next().is_some() => return Err(KeyFileError::Several),
            (Some(key), _) if key.label == "OPENSSH PRIVATE KEY" => {
                Contents::OpenSsh(openssh::parse(&key.der)?.into())
            }
            (Some(key), _) => Contents::Pem(key),
            _ if text.starts_with(PuttyFile::START) => Contents::Putty(PuttyFile::parse(bytes)?),
            (None, [SEQUENCE, ..]) => parse_der(bytes)?,
            (None, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => return Err(KeyFileError::Utf16),
            _ if is_public(text) => return Err(KeyFileError::Public),
            _ => return Err(KeyFileError::NoKey),
        };
        let certificates = PemBlock::all_in(text, "CERTIFICATE").into_iter().flatten();
        Ok(Self { contents, certificates: certificates.map(|it| it.der).collect() })
    }

    pub fn is_encrypted(&self) -> bool {
        match &self.contents {
            Contents::Pem(block) => block.label == ENCRYPTED_PKCS8 || !block.headers.is_empty(),
            Contents::Pkcs12 { is_encrypted, .. } => *is_encrypted,
            Contents::OpenSsh(key) => key.is_encrypted(),
            Contents::Putty(file) => file.is_encrypted(),
        }
    }

    /// A file that is not encrypted takes any passphrase.
    pub fn unlock(&self, passphrase: &[u8]) -> Result<TokenKey, KeyFileError> {
        let passphrase = if self.is_encrypted() { passphrase } else { b"" };
        let key = match &self.contents {
            Contents::Pem(block) => block.unlock(passphrase),
            Contents::Pkcs12 { der, .. } => {
                let key = TokenKey::from_pkcs12(der, passphrase);
                return key.map_err(|error| name_cipher(error, pkcs8::unknown_algorithm(der)));
            }
            Contents::OpenSsh(key) => openssh::unlock(key, passphrase),
            Contents::Putty(file) => file.unlock(passphrase),
        };
        match key {
            Err(KeyFileError::Damaged) if self.is_encrypted() => Err(KeyFileError::WrongPassphrase),
            key => key.map(|key| key.with_chain_from(&self.certificates)),
        }
    }
}
