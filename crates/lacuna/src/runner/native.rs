//! The native runner: one monitor on this host has the machine and its back ends.

use anyhow::Result;
use lacuna_protocol::AgentPeer;

use super::machine::{Connections, MachineBuilder};
use super::prepared::Prepared;
use super::ready::ReadySession;
use crate::session::registry::SessionDetails;

pub fn prepare(mut prepared: Prepared) -> Result<ReadySession> {
    let Prepared { config, plan, .. } = prepared;
    let builder =
        MachineBuilder::open(config, &plan.machine, &prepared.resources, prepared.saver.take())?;
    let (desktop, stream) = prepared.open_desktop(None)?;
    let connections = Connections {
        scratch: prepared.scratch,
        network: prepared.network,
        inner_network: prepared.inner_network,
        agent: AgentPeer::Service(prepared.agent_config),
        desktop: Vec::from_iter(stream),
        files_relay: None,
    };
    Ok(ReadySession {
        start: builder.finish(&mut prepared.resources, connections)?,
        emulator: None,
        desktop,
        gateway: prepared.gateway,
        network_watcher: prepared.network_watcher,
        details: SessionDetails::of(config, plan),
        guest_tasks: prepared.guest_tasks,
        resources: prepared.resources,
    })
}
