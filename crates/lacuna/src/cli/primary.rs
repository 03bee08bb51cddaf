//! `lacuna primary`, and the hidden command that is one of its children.

use anyhow::{Context, Result};
use lacuna_protocol::agent_service::{AgentSocket, ServiceRequest};
use lacuna_protocol::saving::CheckpointSocket;
use rustix::process::set_parent_process_death_signal;

use super::options::PrimaryOptions;
use super::session;
use crate::config::{Role, SessionConfig};
use crate::runner::SavedOrigin;
use crate::session::registry;
use crate::ui::message::say;

pub fn run(options: &PrimaryOptions) -> Result<u8> {
    session::run(options.run.config(Role::Primary { shows_times: options.times })?, None)
}

/// `primary` is the ID of the primary's session.
pub fn run_child(primary: &str, takes_terminal: bool) -> Result<u8> {
    let (mut config, origin) = fork(primary).context("cannot fork the primary")?;
    // The primary has those ports.
    config.network.publish.clear();
    let config =
        SessionConfig { role: Role::Child { takes_terminal }, import: Vec::new(), ..config };
    session::run_from(&origin.facts().apply(config), Some(origin), None)
}

/// Returns the primary's configuration, and the primary as it is now.
fn fork(primary: &str) -> Result<(SessionConfig, SavedOrigin)> {
    set_parent_process_death_signal(Some(registry::STOP))?;
    let admission = registry::admission_of(primary)?;
    let (config, saver) = admission.config.zip(admission.saver).context("it is private")?;
    let config = config.unpack()?;
    let frozen = CheckpointSocket::new(saver)?.freeze()?;
    AgentSocket::new(admission.agent_socket.into_file()?).ask(&ServiceRequest::Forked)?.wait()?;
    if let Role::Primary { shows_times: true } = config.role {
        let steps = frozen
            .steps
            .iter()
            .map(|(step, time)| format!("{step} {:.1} ms", time.as_secs_f64() * 1e3));
        say(&format!("forked: {}", steps.collect::<Vec<_>>().join(", ")));
    }
    Ok((config, SavedOrigin::of_primary(frozen)?))
}
