//! Both ends of the link between a session and its gateway, and the Tor gateway's guest.

use std::io;
use std::os::fd::AsFd;

use anyhow::Result;
use lacuna_protocol::guest::SAYS_READY;
use lacuna_protocol::network::{LinkEnd, NetworkConfig};

use super::guests;
use crate::config::{BootConfig, BuiltinGuest, Channel, Level, Net, SessionConfig};
use crate::plan::Plan;
use crate::session::gateway::{GatewaySession, linked};

/// Further lines for the gateway's torrc, with which tests name a Tor network of their own.
const TEST_OPTIONS: &str = "LACUNA_TOR_OPTIONS";

/// Starts the session's gateway, if it has one.
pub fn start(
    config: &SessionConfig,
    plan: &Plan,
) -> Result<Option<(GatewaySession, NetworkConfig)>> {
    if config.network.net == Net::Tor {
        // Only this process can show the build's progress.
        guests::get(BuiltinGuest::Tor)?;
        guests::warn_if_old(BuiltinGuest::Tor, "the Tor gateway");
    }
    let memory = plan.levels.iter().find(|it| it.channel == Channel::Memory);
    let memory = memory.map_or(Level::Exposed, |it| it.level);
    let options = std::env::var(TEST_OPTIONS).unwrap_or_default().lines().map(Into::into).collect();
    let start = || GatewaySession::start(&config.of_gateway(memory, options));
    config.network.net.has_gateway().then(start).transpose()
}

/// The second card of a gateway, or of a machine that is saved as one.
pub fn inner_network(config: &SessionConfig) -> Result<Option<NetworkConfig>> {
    if !config.role.is_gateway() {
        return Ok(config.is_tor_gateway().then_some(NetworkConfig::Unplugged));
    }
    Ok(Some(linked(LinkEnd::Gateway, io::stdin().as_fd().try_clone_to_owned()?.into())?))
}

pub fn tor_boot(is_template: bool) -> Result<BootConfig> {
    let folder = guests::get(BuiltinGuest::Tor)?;
    let for_saving = if is_template { format!("{SAYS_READY}=1") } else { String::new() };
    Ok(BootConfig {
        kernel: Some(folder.join("kernel")),
        initrd: Some(folder.join("initrd")),
        cmdline: Some(format!("console=ttyS0 quiet cryptomgr.notests {for_saving}")),
        ..BootConfig::default()
    })
}

/// Identifies the build of the Tor gateway that there is now.
pub fn tor_build() -> String {
    let recipe = guests::recipe(BuiltinGuest::Tor);
    format!("{:?} {:?}", recipe.find(), recipe.date())
}
