//! What the host keeps of each channel.

mod assess;
mod desktop;
mod direct;
mod files;
mod hardware;
pub mod input;
mod network;
mod private_input;
mod sound;
mod verified;

use anyhow::{Result, bail};
use serde::Serialize;

pub use self::assess::assess;
pub use self::private_input::sealing as input_sealing;
pub use self::sound::warning as sound_warning;
use crate::config::{Channel, Level, Requirement};
use crate::host::verified::Verification;

const NAME_THE_CHANNELS: &str = " To start all the same, name the channels that matter: --require \
    memory=LEVEL --require disk=LEVEL.";

#[derive(Serialize)]
pub struct ChannelLevel {
    pub channel: Channel,
    pub level: Level,
    pub reason: String,
    pub fix: String,
    #[serde(flatten)]
    pub verification: Verification,
}

fn finding(channel: Channel, level: Level, reasons: &[&str], fixes: &[&str]) -> ChannelLevel {
    let (reason, fix) = (reasons.join(" "), fixes.join(" "));
    ChannelLevel { channel, level, reason, fix, verification: Verification::default() }
}

/// For a channel that leaves only ciphertext, under a key in the session's memory.
fn as_safe_as_memory(channel: Channel, memory: Level, reason: &str) -> ChannelLevel {
    let fix = if memory < Level::Sealed {
        "See the fix for memory in `lacuna doctor --verbose`."
    } else {
        ""
    };
    finding(channel, memory, &[reason], &[fix])
}

/// Fails on the first channel in `findings` that is below what is required of it.
pub fn enforce(requirements: &[Requirement], findings: &[ChannelLevel]) -> Result<()> {
    for ChannelLevel { channel, level, reason, fix, .. } in findings {
        let is_unmet = |it: &&Requirement| it.covers(*channel) && it.level > *level;
        if let Some(required) = requirements.iter().find(is_unmet) {
            let way_round = if required.channel.is_none() { NAME_THE_CHANNELS } else { "" };
            bail!(
                "not started: {channel} is {level}, and --require asks for {}. {reason} {fix}{way_round}",
                required.level
            );
        }
    }
    Ok(())
}

/// Names what is not sealed, the weakest first.
pub fn summary(findings: &[ChannelLevel]) -> String {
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

    fn findings() -> [ChannelLevel; 3] {
        let levels = [
            (Channel::Memory, Level::Scrubbed),
            (Channel::Disk, Level::Scrubbed),
            (Channel::Console, Level::Exposed),
        ];
        levels.map(|(channel, level)| finding(channel, level, &["Why."], &["How."]))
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
        let refusal = refusal(&["scrubbed"]).unwrap();
        assert!(refusal.contains("console is exposed") && refusal.contains("name the channels"));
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
