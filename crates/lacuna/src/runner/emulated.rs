//! The runner for `--emulate`, which has two halves. The outer one, on the real host, has a monitor with the back
//! ends and no machine. The inner one, in the emulated host, has the machine, whose devices lead to relays.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use lacuna_base::frame;
use lacuna_emulator::agent::{open_port, open_port_as_it_is};
use lacuna_files::review::SaveRules;
use lacuna_protocol::network::NetworkConfig;
use lacuna_protocol::{AgentPeer, Descriptor, DesktopStream, HostBackends, MonitorCommand};
use rustix::fs::{OFlags, fcntl_setfl};
use serde::{Deserialize, Serialize};

use super::emulator::{ConsolePipes, Emulator};
use super::machine::{Connections, MachineBuilder};
use super::origin::SavedOrigin;
use super::prepared::{Prepared, create_scratch};
use super::probe::Resources;
use super::ready::ReadySession;
use super::{boot, console, emulated_saving, guests};
use crate::config::{BuiltinGuest, Net, SessionConfig};
use crate::host::capacity::MemoryCapacity;
use crate::plan::MachinePlan;
use crate::session::guest_tasks::{GuestTasks, WorkloadKind};
use crate::session::registry::SessionDetails;

const AGENT_PORT: &str = "agent";
const FILES_PORT: &str = "files";
const NETWORK_PORTS: [&str; 2] = ["network", "inner-network"];
/// Linux allows a command 6 MiB of arguments.
const MAX_INNER_SESSION: usize = 8 << 20;

/// One for the desktop process, and one for each that may replace it.
fn desktop_ports(plan: &MachinePlan) -> impl Iterator<Item = String> {
    let count = if plan.needs_desktop_process() { 8 } else { 0 };
    (0..count).map(|index| format!("desktop{index}"))
}

/// What the outer half sends the inner one, which decides nothing again.
#[derive(Serialize, Deserialize)]
pub struct InnerSession {
    config: SessionConfig,
    plan: MachinePlan,
    /// The file in the store to start from.
    saved_as: Option<String>,
}

/// The outer half.
pub fn prepare(mut prepared: Prepared) -> Result<ReadySession> {
    let (config, plan) = (prepared.config, &prepared.plan.machine);
    // The emulated host opens the files again, but cannot build a guest, and is slow to fail.
    lacuna_emulator::check_qemu()?;
    boot::open(config, plan, prepared.resources.origin.is_some())?;
    config.exec().map(|_| guests::get(BuiltinGuest::Minimal)).transpose()?;
    guests::get(BuiltinGuest::EmulatedHost)?;

    let mut ports: Vec<(String, OwnedFd)> = Vec::new();
    let mut add_port = |name: &str| {
        let (ours, theirs) = UnixStream::pair()?;
        ports.push((name.into(), theirs.into()));
        io::Result::Ok(ours)
    };
    let mut for_desktop =
        desktop_ports(plan).map(|name| add_port(&name)).collect::<io::Result<Vec<_>>>()?;
    for_desktop.reverse();
    let (desktop, _) = prepared.open_desktop(Some(for_desktop))?;
    let mut relay = |name| {
        let ours = add_port(name)?;
        ours.set_nonblocking(true).map(|()| Descriptor::new(ours))
    };
    let (console_input, console_output) = console::streams(plan.peripherals.console)?;
    let (pipes, [to_console, from_console]) = ConsolePipes::new()?;
    let backends = HostBackends {
        agent_config: prepared.agent_config,
        agent: relay(AGENT_PORT)?,
        files: config.shares_files().then(|| relay(FILES_PORT)).transpose()?,
        networks: [prepared.network, prepared.inner_network]
            .into_iter()
            .zip(NETWORK_PORTS)
            .filter_map(|(network, name)| network.map(|it| relay(name).map(|port| (it, port))))
            .collect::<io::Result<_>>()?,
        console_input,
        console_output,
        to_console,
        from_console,
    };

    let (copy, saved_as) = match &prepared.resources.origin {
        Some(origin @ SavedOrigin { stored_as: None, .. }) => {
            Some(emulated_saving::store_copy(origin.file())?).unzip()
        }
        origin => (None, origin.as_ref().and_then(|origin| origin.stored_as.clone())),
    };
    let scratch = prepared.scratch.as_ref().map(|_| lacuna_emulator::SCRATCH.into());
    let inner = InnerSession {
        config: SessionConfig { scratch, ..config.clone() },
        plan: plan.clone(),
        saved_as,
    };
    let mut emulator = Emulator::new(config, plan, frame::encode(&inner)?, ports, pipes)?;
    prepared.scratch.map(|scratch| emulator.add_scratch_disk(scratch)).transpose()?;
    prepared.saver.map(|saver| emulator.add_saver(saver)).transpose()?;
    if inner.saved_as.is_some() {
        emulator.share_store(copy)?;
    }
    Ok(ReadySession {
        start: MonitorCommand::Serve(backends.into()),
        emulator: Some(emulator),
        desktop,
        gateway: prepared.gateway,
        network_watcher: prepared.network_watcher,
        details: SessionDetails::of(config, prepared.plan),
        guest_tasks: prepared.guest_tasks,
        resources: prepared.resources,
    })
}

fn not_blocking(port: File) -> io::Result<Descriptor> {
    fcntl_setfl(&port, OFlags::NONBLOCK)?;
    Ok(Descriptor::new(port))
}

impl InnerSession {
    /// It comes first on standard input. What follows is the console's, so it is read without a buffer.
    pub fn receive() -> Result<Self> {
        let mut inner: Self = frame::receive(
            File::from(io::stdin().as_fd().try_clone_to_owned()?),
            MAX_INNER_SESSION,
        )?;
        // The maps take the emulated host's memory, which the plan did not know.
        inner.plan.size.block_maps =
            MemoryCapacity::of_host().for_block_map(inner.plan.size.memory);
        Ok(inner)
    }

    /// The inner half.
    pub fn prepare(&self) -> Result<ReadySession> {
        let Self { config, plan, saved_as } = self;
        let origin = saved_as.as_deref().map(SavedOrigin::in_emulated_host).transpose()?;
        let mut resources = Resources::in_emulated_host(config, plan, origin)?;
        // Programs and files are the outer half's work. These tasks only let the machine be saved.
        let (mut guest_tasks, _) =
            GuestTasks::new(config, WorkloadKind::System, Vec::new(), &SaveRules::default())?;
        let saver = config.role.is_public().then(|| guest_tasks.add_saver(None)).transpose()?;
        let scratch = create_scratch(config, resources.drives.disks())?;
        let builder = MachineBuilder::open(config, plan, &resources, saver)?;
        let relay = |name| open_port(name).map(Descriptor::new);
        let card = |is_there: bool, name| {
            is_there.then(|| relay(name).map(NetworkConfig::Relay)).transpose()
        };
        let connections = Connections {
            scratch,
            network: card(config.network.net != Net::None, NETWORK_PORTS[0])?,
            inner_network: card(
                config.role.is_gateway() || config.is_tor_gateway(),
                NETWORK_PORTS[1],
            )?,
            agent: AgentPeer::Relay(not_blocking(open_port(AGENT_PORT)?)?),
            // The first desktop process may have died already. Its port comes before the agent's, so it is there.
            desktop: desktop_ports(plan)
                .map(|name| {
                    not_blocking(open_port_as_it_is(&name)?).map(DesktopStream::without_ring)
                })
                .collect::<io::Result<_>>()?,
            files_relay: config.shares_files().then(|| relay(FILES_PORT)).transpose()?,
        };
        Ok(ReadySession {
            start: builder.finish(&mut resources, connections)?,
            emulator: None,
            desktop: None,
            gateway: None,
            network_watcher: None,
            details: SessionDetails::without_level(config, plan.size),
            guest_tasks,
            resources,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::PathBuf;

    use lacuna_protocol::{DeviceConfig, SoundRoute, SoundStreams};

    use super::*;
    use crate::config::{BootConfig, GuestConfig, Role, Workload};
    use crate::plan::{HostFacts, plan};

    #[test]
    fn the_inner_half_gets_the_devices_and_any_path_and_leaves_the_console_its_input() {
        let odd = PathBuf::from(OsStr::from_bytes(b"\xff.img"));
        let boot = BootConfig { image: Some(odd.clone()), ..BootConfig::default() };
        let device =
            DeviceConfig::Sound { route: SoundRoute::Absent, streams: SoundStreams::Duplex };
        let mut config = SessionConfig {
            workload: Workload::Guest(GuestConfig { boot, ..GuestConfig::default() }.into()),
            role: Role::Survey,
            devices: vec![device.clone()],
            import: vec![odd.clone()],
            ..SessionConfig::default()
        };
        config.network.net = Net::WireGuard(odd.clone());
        config.network.net_allow.push("192.0.2.0/24".parse().unwrap());
        let plan = plan(&config, &HostFacts::default()).unwrap().machine;
        let sent = [
            frame::encode(&InnerSession { config, plan, saved_as: None }).unwrap(),
            b"typed".into(),
        ]
        .concat();
        let mut input = &sent[..];
        let inner: InnerSession = frame::receive(&mut input, MAX_INNER_SESSION).unwrap();
        assert_eq!(
            (inner.config.boot_file(), inner.plan.devices.last()),
            (Some(&odd), Some(&device))
        );
        assert_eq!(input, b"typed");
    }
}
