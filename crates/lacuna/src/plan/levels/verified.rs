//! What the outcome of `lacuna verify --this-host` does to a level. Only `direct.rs` raises one.

use super::{ChannelLevel, Level};
use crate::host::verified::{Standing, Verifications};

/// For a channel that takes the route which `verify` has tried.
pub fn apply(mut finding: ChannelLevel, verifications: &Verifications) -> ChannelLevel {
    let mut verification = verifications.of(finding.channel);
    // There is no claim that a check could bear out.
    verification.standing.take_if(|_| finding.level == Level::Exposed);
    match verification.standing {
        Some(Standing::Passed) => finding.reason += " This was checked on this machine.",
        Some(Standing::Failed | Standing::StaleFailure) => {
            finding.level = Level::Exposed;
            finding.reason =
                "It failed its check on this machine: `lacuna verify --this-host` found some of a session after its end.".into();
            finding.fix = "Run that again, and send its report to Lacuna's developers.".into();
        }
        Some(Standing::Stale) => {
            finding.reason += " Its check on this machine is stale, since the kernel, the driver or Lacuna has changed.";
        }
        None => {}
    }
    ChannelLevel { verification, ..finding }
}
