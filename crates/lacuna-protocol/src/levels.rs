//! What the window's bar shows of a session's levels, and what lowers them while it runs.

use serde::{Deserialize, Serialize};

/// The channels in use that are not sealed, by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionLevels {
    /// It is false if the session's memory is exposed.
    pub is_private: bool,
    pub exposed: Vec<String>,
    pub scrubbed: Vec<String>,
}

/// A session's levels in a word or two, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OverallLevel {
    NotPrivate,
    NotSealed,
    Sealed,
}

impl SessionLevels {
    pub fn overall(&self) -> OverallLevel {
        match self {
            Self { is_private: false, .. } => OverallLevel::NotPrivate,
            _ if self.exposed.is_empty() && self.scrubbed.is_empty() => OverallLevel::Sealed,
            _ => OverallLevel::NotSealed,
        }
    }
}

impl OverallLevel {
    pub fn label(self) -> &'static str {
        match self {
            Self::NotPrivate => "Not private",
            Self::NotSealed => "Not sealed",
            Self::Sealed => "Sealed",
        }
    }
}

/// A channel that has become exposed in a running session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exposure {
    /// Text has crossed.
    Clipboard,
    /// `lacuna_input` has given the devices back unasked.
    Input,
    /// Another command shows something of the session on its terminal.
    Console,
}
