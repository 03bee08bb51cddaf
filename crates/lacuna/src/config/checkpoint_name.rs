//! The name of a checkpoint, which is safe to use in a path and in a message.

use std::str::FromStr;

use lacuna_base::text::is_obeyed;
use serde::{Deserialize, Serialize};

const ENDING: &str = ".checkpoint";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckpointName(String);

impl FromStr for CheckpointName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain =
            !text.starts_with(['.', '-']) && !text.contains(|c| c == '/' || is_obeyed(c));
        (is_plain && (1..=100).contains(&text.len())).then(|| Self(text.into())).ok_or(
            "a checkpoint's name has up to 100 bytes, no slash, and no dot or dash at its start",
        )
    }
}

impl std::fmt::Display for CheckpointName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(&self.0)
    }
}

impl CheckpointName {
    /// How the names of those begin that Lacuna makes by itself.
    pub const AUTOMATIC: &str = "auto-";

    /// The name of a file in the store, if that is a checkpoint's.
    pub fn of_file(file: &str) -> Option<Self> {
        file.strip_suffix(ENDING)?.parse().ok()
    }

    pub fn file(&self) -> String {
        format!("{self}{ENDING}")
    }
}
