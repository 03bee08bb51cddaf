//! The channels and the levels, and what `--require` asks of them.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// A named part of the host gets plaintext, and may keep it.
    Exposed,
    /// Lacuna overwrites it at the end, but a named event could leave a copy.
    Scrubbed,
    /// Nothing is left, however the session ends.
    Sealed,
}

/// `--require` takes them all, and ignores those that a session does not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Memory,
    Disk,
    Console,
    Display,
    Input,
    Clipboard,
    Audio,
    Network,
    Usb,
    Files,
    Token,
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Requirement {
    pub channel: Option<Channel>,
    pub level: Level,
}

impl Requirement {
    /// One that names no channel covers them all.
    pub fn covers(&self, channel: Channel) -> bool {
        self.channel.is_none_or(|named| named == channel)
    }
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (channel, level) =
            text.split_once('=').map_or((None, text), |(channel, level)| (Some(channel), level));
        let channel =
            channel.map(|name| Channel::from_str(name.trim(), true)).transpose().map_err(|_| {
                let names: Vec<_> =
                    Channel::value_variants().iter().map(Channel::to_string).collect();
                format!("the channels are {}", names.join(", "))
            })?;
        match Level::from_str(level.trim(), true) {
            Ok(level) if level > Level::Exposed => Ok(Self { channel, level }),
            _ => Err("the level is scrubbed or sealed, as in memory=scrubbed".into()),
        }
    }
}
