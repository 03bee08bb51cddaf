//! What `lacuna doctor --json` prints.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Diagnosis {
    channels: Vec<ChannelFinding>,
    checks: Vec<Check>,
}

#[derive(Clone, Deserialize)]
pub struct ChannelFinding {
    channel: String,
    pub level: String,
    pub reason: String,
    pub driver: Option<String>,
}

#[derive(Deserialize)]
struct Check {
    name: String,
    ok: bool,
    detail: String,
}

impl Diagnosis {
    pub fn parse(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).context("doctor gave no JSON")
    }

    pub fn channel(&self, name: &str) -> Result<&ChannelFinding> {
        let found = self.channels.iter().find(|it| it.channel == name);
        found.with_context(|| format!("doctor omits {name}"))
    }

    /// Fails with doctor's own words, unless the host has what that check is for.
    pub fn require(&self, name: &str) -> Result<()> {
        let found = self.checks.iter().find(|it| it.name == name);
        let Check { ok, detail, .. } = found.with_context(|| format!("doctor omits {name}"))?;
        ensure!(ok, "{detail}");
        Ok(())
    }
}

impl ChannelFinding {
    /// Whether it says that a kill of every process leaves a copy.
    pub fn warns_of_kills(&self) -> bool {
        self.reason.contains("killed at once")
    }
}
