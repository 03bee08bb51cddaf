//! `lacuna primary`, and the copy of that command that is one of its children.

use anyhow::{Context, Result, ensure};
use lacuna_protocol::agent_service::{self, ServiceRequest};
use lacuna_protocol::saving;
use rustix::process::set_parent_process_death_signal;

use super::checkpoint::{self, Origin};
use super::options::{PrimaryOptions, Role};
use crate::host::network::Net;
use crate::runner;
use crate::session::registry;
use crate::ui::message::say;

pub fn run(
    PrimaryOptions { run: mut options, times, child_of, takes_terminal }: PrimaryOptions,
) -> Result<u8> {
    checkpoint::check_self_contained(&options)?;
    let session = &mut options.session;
    ensure!(
        !matches!(session.network.net, Net::WireGuard(_)),
        "a primary cannot use a tunnel, since its children would share the key"
    );
    session.role = Role::Primary;
    if let Some(primary) = child_of {
        (session.role, session.import) = (Role::Child { takes_terminal }, Vec::new());
        if !session.in_emulated_host {
            session.origin = Some(fork(&primary, times).context("cannot fork the primary")?);
        }
    }
    runner::guest(options)
}

fn fork(primary: &str, shows_times: bool) -> Result<Origin> {
    set_parent_process_death_signal(Some(registry::STOP))?;
    let admission = registry::admission_of(primary)?;
    let frozen =
        saving::CheckpointSocket::new(admission.saver.context("it is private")?)?.freeze()?;
    agent_service::AgentSocket::new(admission.agent_socket.into_file()?)
        .ask(&ServiceRequest::Forked)?
        .wait()?;
    if shows_times {
        let steps = frozen
            .steps
            .iter()
            .map(|(step, time)| format!("{step} {:.1} ms", time.as_secs_f64() * 1e3));
        say(&format!("forked: {}", steps.collect::<Vec<_>>().join(", ")));
    }
    Origin::of_primary(frozen)
}
