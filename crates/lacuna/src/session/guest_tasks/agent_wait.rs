//! What the user is told while a request waits for the guest's agent.

use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_images::agents_disk::LABEL;
use lacuna_protocol::agent_service::PendingRequest;

use crate::ui::message::say;

#[derive(Clone, Copy)]
pub struct AgentWait {
    patience: Duration,
    may_lack_agent: bool,
}

impl AgentWait {
    /// For a request that the user has just made.
    pub fn brief(may_lack_agent: bool) -> Self {
        Self { patience: Duration::from_secs(3), may_lack_agent }
    }

    /// For a request that is made as the session starts. The user knows that a built-in guest is booting.
    pub fn during_boot(may_lack_agent: bool) -> Option<Self> {
        may_lack_agent.then_some(Self { patience: Duration::from_secs(90), may_lack_agent })
    }

    /// Says why the request waits, unless its answer comes soon.
    pub fn explain(self, client: &PendingRequest) -> Result<()> {
        if !until_ready(&client.0, PollFlags::IN, Some(Instant::now() + self.patience))? {
            say(&self.reason());
        }
        Ok(())
    }

    fn reason(self) -> String {
        if !self.may_lack_agent {
            return "the guest is still booting; this goes on by itself once it is up".into();
        }
        format!(
            "waiting for the guest's agent. In an image of your own, run as root, with the name of the guest's user: mount -L {LABEL} /mnt && /mnt/lacuna-agent serve USER &"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{BootConfig, ExecConfig, GuestConfig, SessionConfig, Workload};

    #[test]
    fn only_an_image_of_the_users_is_told_how_to_start_the_agent() {
        let image = |is_desktop| {
            let boot = BootConfig { image: Some("a".into()), ..BootConfig::default() };
            Workload::Guest(GuestConfig { boot, is_desktop, ..GuestConfig::default() }.into())
        };
        for (workload, words) in [
            (Workload::default(), "still booting"),
            (image(true), "still booting"),
            (Workload::Exec(ExecConfig::default()), "still booting"),
            (image(false), "lacuna-agent serve"),
        ] {
            let config = SessionConfig { workload, ..SessionConfig::default() };
            assert!(AgentWait::brief(config.may_lack_agent()).reason().contains(words));
        }
    }
}
