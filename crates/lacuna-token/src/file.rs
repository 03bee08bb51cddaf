//! Finds the private key in a file, among whatever else that has.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::{KeyFileError, TokenKey, openssh};

/// A key may come with a chain of certificates.
pub const MAX_FILE: usize = 1 << 20;

pub struct KeyFile(Contents);

enum Contents {
    /// In the one layout that AWS-LC reads.
    Pem {
        text: String,
        is_encrypted: bool,
    },
    OpenSsh(Box<ssh_key::PrivateKey>),
}

fn label_of(line: &str) -> Option<&str> {
    line.strip_prefix("-----BEGIN ")?.strip_suffix("-----").filter(|it| it.ends_with("PRIVATE KEY"))
}

fn is_public(line: &str) -> bool {
    ["PUBLIC KEY", "CERTIFICATE", " AAAA"].iter().any(|sign| line.contains(sign))
}

impl KeyFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, KeyFileError> {
        if bytes.len() > MAX_FILE {
            return Err(KeyFileError::TooLong);
        }
        let text =
            str::from_utf8(bytes).or(Err(KeyFileError::NotText))?.trim_start_matches('\u{feff}');
        let mut lines = text.lines().map(str::trim);
        let lack =
            || if text.lines().any(is_public) { KeyFileError::Public } else { KeyFileError::NoKey };
        let label = lines.find_map(label_of).ok_or_else(lack)?;
        let end = format!("-----END {label}-----");
        let len = lines.clone().position(|line| line == end).ok_or(KeyFileError::Damaged)?;
        let (headers, body): (Vec<_>, Vec<_>) =
            lines.by_ref().take(len).partition(|line| line.contains(':'));
        if lines.any(|line| label_of(line).is_some()) {
            return Err(KeyFileError::Several);
        }
        let der = BASE64_STANDARD.decode(body.concat()).or(Err(KeyFileError::Damaged))?;
        if label == "OPENSSH PRIVATE KEY" {
            return Ok(Self(Contents::OpenSsh(openssh::parse(&der)?.into())));
        }
        let mut text = format!("-----BEGIN {label}-----\n");
        if !headers.is_empty() {
            text += &format!("{}\n\n", headers.join("\n"));
        }
        der.chunks(48).for_each(|line| text += &(BASE64_STANDARD.encode(line) + "\n"));
        let is_encrypted = label.starts_with("ENCRYPTED") || !headers.is_empty();
        Ok(Self(Contents::Pem { text: format!("{text}{end}\n"), is_encrypted }))
    }

    pub fn is_encrypted(&self) -> bool {
        match &self.0 {
            Contents::Pem { is_encrypted, .. } => *is_encrypted,
            Contents::OpenSsh(key) => key.is_encrypted(),
        }
    }

    /// A file that is not encrypted takes any passphrase.
    pub fn unlock(&self, passphrase: &[u8]) -> Result<TokenKey, KeyFileError> {
        let key = match &self.0 {
            Contents::Pem { text, .. } => TokenKey::from_pem(text, passphrase),
            Contents::OpenSsh(key) => openssh::unlock(key, passphrase),
        };
        match key {
            Err(KeyFileError::Damaged) if self.is_encrypted() => Err(KeyFileError::WrongPassphrase),
            key => key,
        }
    }
}
