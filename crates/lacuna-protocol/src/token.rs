//! A session's tokens, and what the user hears of their use.

use std::fmt;
use std::time::SystemTime;

use lacuna_base::MemfdPayload;
pub use lacuna_guest::token::*;
use serde::{Deserialize, Serialize};

use crate::Descriptor;

/// The limit for the frame that holds the whole log.
pub const MAX_LOG_FRAME: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub struct TokenConfig {
    /// In the order in which their files were opened.
    pub list: MemfdPayload<Vec<Token>>,
    /// In the same order. They name the user, so the monitor fills them in, and no other process sees them.
    #[serde(skip)]
    pub certificates: Vec<Certificates>,
    pub threads: usize,
    pub asks_first: bool,
    /// The terminal or standard error, for a line about each use while no window is open.
    pub notice_output: Option<Descriptor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OperationKind {
    Pkcs1,
    Pss,
    Ecdsa,
    Eddsa,
    Oaep,
}

/// All that the user is told of a use. What is signed or decrypted is session data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyUsage {
    pub token: String,
    pub operation: OperationKind,
}

/// One line of the log: a use, or many of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenLogEntry {
    pub usage: KeyUsage,
    pub was_allowed: bool,
    pub count: u64,
    pub first: SystemTime,
    pub last: SystemTime,
}

impl OperationKind {
    pub const KINDS: usize = 5;

    pub fn of(scheme: &Scheme) -> Self {
        match scheme {
            Scheme::Pkcs1 => Self::Pkcs1,
            Scheme::Pss { .. } => Self::Pss,
            Scheme::Ecdsa => Self::Ecdsa,
            Scheme::Eddsa => Self::Eddsa,
            Scheme::Oaep { .. } => Self::Oaep,
        }
    }

    pub fn verb(self) -> &'static str {
        if self == Self::Oaep { "decrypt" } else { "sign" }
    }

    pub fn scheme(self) -> &'static str {
        ["PKCS#1 v1.5", "PSS", "ECDSA", "EdDSA", "OAEP"][self as usize]
    }
}

impl fmt::Display for KeyUsage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}, to {} ({})",
            self.token,
            self.operation.verb(),
            self.operation.scheme()
        )
    }
}

pub fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}
