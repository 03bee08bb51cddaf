//! What the host keeps of each channel.

mod assess;
mod desktop;
mod files;
mod hardware;
mod network;

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::Serialize;

pub use self::assess::{Conditions, assess};
pub use self::desktop::Window;
pub use self::network::Wire;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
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

#[derive(Serialize)]
pub struct Finding {
    pub channel: Channel,
    pub level: Level,
    pub reason: String,
    pub fix: String,
}

fn finding(channel: Channel, level: Level, reasons: &[&str], fixes: &[&str]) -> Finding {
    Finding { channel, level, reason: reasons.join(" "), fix: fixes.join(" ") }
}

/// For a channel that leaves only ciphertext, under a key in the session's memory.
fn as_safe_as_memory(channel: Channel, memory: Level, reason: &str) -> Finding {
    let fix =
        if memory < Level::Sealed { "See the fix for memory in `lacuna doctor`." } else { "" };
    finding(channel, memory, &[reason], &[fix])
}

#[derive(Clone, Copy)]
pub struct Requirement {
    channel: Option<Channel>,
    level: Level,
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

/// Fails on the first channel in `findings` that is below what is required of it.
pub fn enforce(requirements: &[Requirement], findings: &[Finding]) -> Result<()> {
    for Finding { channel, level, reason, fix } in findings {
        let applies =
            |required: &&Requirement| required.channel.is_none_or(|named| named == *channel);
        if let Some(required) =
            requirements.iter().filter(applies).find(|required| required.level > *level)
        {
            bail!(
                "not started: {channel} is {level}, and --require asks for {}. {reason} {fix}",
                required.level
            );
        }
    }
    Ok(())
}

/// Whether the session may begin to use a channel that is exposed.
pub fn allows_exposing(requirements: &[Requirement], channel: Channel) -> bool {
    requirements.iter().all(|required| required.channel.is_some_and(|named| named != channel))
}

/// Names what is not sealed, the weakest first.
pub fn summary(findings: &[Finding]) -> String {
    let group = |level: Level| {
        let members = findings.iter().filter(|finding| finding.level == level);
        let names: Vec<_> = members.map(|finding| finding.channel.to_string()).collect();
        (!names.is_empty()).then(|| format!("{} {level}", names.join(", ")))
    };
    [Level::Exposed, Level::Scrubbed].into_iter().filter_map(group).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings() -> [Finding; 3] {
        let levels = [
            (Channel::Memory, Level::Scrubbed),
            (Channel::Disk, Level::Scrubbed),
            (Channel::Console, Level::Exposed),
        ];
        levels.map(|(channel, level)| Finding {
            channel,
            level,
            reason: "Why.".into(),
            fix: "How.".into(),
        })
    }

    fn refusal(requirements: &[&str]) -> Option<String> {
        let parsed: Vec<_> = requirements.iter().map(|text| text.parse().unwrap()).collect();
        enforce(&parsed, &findings()).err().map(|error| error.to_string())
    }

    #[test]
    fn requirements_that_are_met_or_on_unused_channels_pass() {
        assert_eq!(refusal(&["memory=scrubbed", "Disk=SCRUBBED", "network=sealed"]), None);
    }

    #[test]
    fn a_refusal_has_the_channel_its_reason_and_its_fix() {
        assert_eq!(
            refusal(&["memory=scrubbed", "disk=sealed"]).unwrap(),
            "not started: disk is scrubbed, and --require asks for sealed. Why. How."
        );
    }

    #[test]
    fn a_bare_level_covers_every_channel_in_use() {
        assert!(refusal(&["scrubbed"]).unwrap().contains("console is exposed"));
    }

    #[test]
    fn a_misspelt_requirement_is_not_ignored() {
        for text in ["memroy=sealed", "memory", "memory=", "exposed", "=sealed"] {
            assert!(text.parse::<Requirement>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_summary_groups_channels_by_level() {
        assert_eq!(summary(&findings()), "console exposed; memory, disk scrubbed");
    }
}
