//! What `lacuna doctor` has found. This is also its JSON.

use anyhow::Result;
use serde::Serialize;

use crate::config::{Channel, Level};
use crate::host::verified::Standing;
use crate::plan::levels::ChannelLevel;

#[derive(Serialize)]
pub struct Diagnosis {
    pub channels: Vec<ChannelLevel>,
    pub checks: Vec<Check>,
}

/// Something that a session needs, or that one way to start it does.
#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
}

pub fn check(name: &'static str, outcome: Result<String>) -> Check {
    Check {
        name,
        ok: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
    }
}

impl Diagnosis {
    /// The check of this name, if it has failed.
    pub fn failure(&self, name: &str) -> Option<&Check> {
        self.checks.iter().find(|check| check.name == name && !check.ok)
    }

    /// The channels that are not sealed, and that a session uses without being asked to.
    pub fn unsealed(&self) -> impl Iterator<Item = &ChannelLevel> {
        let on_request = [Channel::Console, Channel::Clipboard, Channel::Files, Channel::Token];
        self.channels
            .iter()
            .filter(move |it| it.level < Level::Sealed && !on_request.contains(&it.channel))
    }

    pub fn with_standing(&self, standing: Standing) -> impl Iterator<Item = &ChannelLevel> {
        self.channels.iter().filter(move |it| it.verification.standing == Some(standing))
    }

    pub fn level(&self, channel: Channel) -> Option<Level> {
        self.channels.iter().find(|it| it.channel == channel).map(|it| it.level)
    }
}
