//! What both runners do first: enforce `--require`, and then open what may be opened only after that.

use std::fs::File;
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail, ensure};
use lacuna_files::review::SaveRules;
use lacuna_protocol::Descriptor;
use lacuna_protocol::DesktopStream;
use lacuna_protocol::agent_service::{AgentConfig, MemfdPayload};
use lacuna_protocol::network::NetworkConfig;

use super::introduction::{introduce, start_notice};
use super::probe::Resources;
use super::{destinations, gateway, safe_copy};
use crate::config::{DataSize, DocumentUse, Role, SessionConfig};
use crate::host::exec;
use crate::host::network::{HostNetwork, NetworkWatcher};
use crate::host::scratch::ScratchFile;
use crate::plan::{Console, Plan, levels};
use crate::session::direct::{DirectDisplay, DirectSetup};
use crate::session::gateway::GatewaySession;
use crate::session::guest_tasks::{FileImport, GuestTasks, WorkloadKind};
use crate::session::{DesktopSetup, DesktopSupervisor, WindowSetup, tokens};
use crate::ui::message::say;

/// The fields are dropped in this order.
pub struct Prepared<'a> {
    pub config: &'a SessionConfig,
    pub plan: &'a Plan,
    pub network: Option<NetworkConfig>,
    /// A gateway's second card.
    pub inner_network: Option<NetworkConfig>,
    pub gateway: Option<GatewaySession>,
    pub network_watcher: Option<NetworkWatcher>,
    pub scratch: Option<ScratchFile>,
    /// The far end of the socket through which a public machine is saved.
    pub saver: Option<Descriptor>,
    pub agent_config: AgentConfig,
    pub guest_tasks: GuestTasks,
    pub resources: Resources,
}

impl<'a> Prepared<'a> {
    pub fn new(
        config: &'a SessionConfig,
        plan: &'a Plan,
        mut resources: Resources,
        checkpoint: Option<&File>,
    ) -> Result<Self> {
        if !config.is_helper() {
            plan.warnings.iter().for_each(|warning| say(warning));
        }
        levels::enforce(config.requirements(), &plan.levels)?;

        let has_window = plan.machine.peripherals.has_window;
        let (mut guest_tasks, mut agent_config) = guest_tasks(config, has_window)?;
        let request = match (&config.role, checkpoint) {
            (Role::Template { when, .. }, Some(file)) => {
                Some((Descriptor::copy_of(file)?, when.clone()))
            }
            _ => None,
        };
        let saver = config.role.is_public().then(|| guest_tasks.add_saver(request)).transpose()?;
        if config.has_tokens() {
            let has_terminal = agent_config.has_terminal;
            agent_config.tokens =
                Some(tokens::open(&config.tokens, &resources.monitor, has_window, has_terminal)?);
        }
        let scratch = create_scratch(config, resources.drives.disks())?;
        let import_bytes = guest_tasks.workload.import_bytes();
        check_room(config, import_bytes, plan.machine.size.memory, scratch.as_ref())?;
        if let Some(advice) = &plan.unbootable {
            bail!("{advice}");
        }
        let connect = |it: HostNetwork| it.connect(!config.is_tor_gateway());
        let (network, network_watcher) = resources.network.take().map(connect).transpose()?.unzip();
        let (mut gateway, link) = gateway::start(config, plan)?.unzip();
        guest_tasks.workload.awaited_network =
            gateway.as_mut().and_then(|it| it.until_ready.take());
        let network = network.or(link);
        agent_config.network_change =
            resources.origin.as_ref().map(|origin| origin.network_change(network.as_ref()));
        let network_watcher = network_watcher.flatten();
        Ok(Self {
            config,
            plan,
            network,
            inner_network: gateway::inner_network(config)?,
            gateway,
            network_watcher,
            scratch,
            saver,
            agent_config,
            guest_tasks,
            resources,
        })
    }

    /// It comes after all that can refuse the session, so that no window opens in vain. Without `ports`, it also
    /// returns the monitor's end of its stream to the desktop process.
    pub fn open_desktop(
        &mut self,
        ports: Option<Vec<UnixStream>>,
    ) -> Result<(Option<DesktopSupervisor>, Option<DesktopStream>)> {
        let machine = &self.plan.machine;
        let take_seat = |cards| {
            let keyboard_layout = machine.keyboard_layout().unwrap_or_default();
            let guest_has_terminal =
                self.config.runs_program() || machine.peripherals.console == Console::Streams;
            DirectDisplay::take(DirectSetup {
                cards,
                keyboard_layout,
                input_sealing: machine.input_sealing,
                guest_has_terminal,
            })
        };
        let notice = start_notice(self.config, self.resources.origin.is_some());
        let setup = DesktopSetup {
            direct: self.resources.cards.take().map(take_seat).transpose()?,
            protection: self.resources.protection.clone(),
            window: machine
                .peripherals
                .has_window
                .then(|| WindowSetup::of(self.config, self.plan, notice))
                .transpose()?,
            sound: machine.desktop_sound(),
            ports,
        };
        let start = || DesktopSupervisor::start(setup, &self.guest_tasks);
        let (desktop, peers) = machine.needs_desktop_process().then(start).transpose()?.unzip();
        let (for_monitor, for_agent_service) =
            peers.map_or((None, None), |it| (it.monitor, it.agent_service));
        self.agent_config.window = for_agent_service;
        introduce(self.config, self.plan, self.resources.origin.is_some(), self.scratch.as_ref());
        Ok((desktop, for_monitor))
    }
}

fn guest_tasks(config: &SessionConfig, has_window: bool) -> Result<(GuestTasks, AgentConfig)> {
    if config.role.is_template() {
        return GuestTasks::new(config, WorkloadKind::System, Vec::new(), &SaveRules::default());
    }
    if let Role::Gateway { tor_options } = &config.role {
        let kind = match config.is_tor_gateway() {
            true => WorkloadKind::TorGateway(tor_options.clone()),
            false => WorkloadKind::System,
        };
        return GuestTasks::new(config, kind, Vec::new(), &SaveRules::default());
    }
    let rules = destinations::rules(config, has_window)?;
    let mut imports = Vec::new();
    let document_use = config.document_use();
    for path in config.documents().iter().filter(|_| document_use != Some(DocumentUse::WriteCopies))
    {
        let mut document = FileImport::open(path, &rules.hidden)?;
        document.is_document = true;
        imports.push(document);
    }
    for path in &config.import {
        imports.push(FileImport::open(path, &rules.hidden)?);
    }
    let kind = match (config.exec(), document_use) {
        (Some(exec), _) => WorkloadKind::Program(exec.program.clone()),
        _ if config.role.is_child() => WorkloadKind::Program(Vec::new()),
        (_, Some(DocumentUse::View)) => WorkloadKind::Documents(config.documents().len()),
        (_, Some(DocumentUse::WriteCopies)) => {
            WorkloadKind::SafeCopies(Some(safe_copy::plan(config, has_window)?))
        }
        (_, Some(DocumentUse::Render)) => WorkloadKind::Renderer,
        (None, None) => WorkloadKind::System,
    };
    let (mut guest_tasks, mut agent_config) = GuestTasks::new(config, kind, imports, &rules)?;
    guest_tasks.workload.address.clone_from(&config.address);
    guest_tasks.workload.may_print = has_window
        && config.is_desktop_guest()
        && !config.role.is_public()
        && !config.is_safe_copy();
    if config.exec().is_some() {
        guest_tasks.workload.inherited = exec::inherited::for_program(config)?;
        agent_config.environment =
            Some(MemfdPayload::pack(&exec::environment(config, has_window)?)?);
    }
    Ok((guest_tasks, agent_config))
}

/// A folder that the user has named is tried even if the guest has no disk.
pub fn create_scratch(config: &SessionConfig, disks: u64) -> Result<Option<ScratchFile>> {
    let is_needed = disks > 0 || config.exec().is_some() || config.scratch.is_some();
    is_needed.then(|| ScratchFile::create(config.scratch.as_deref())).transpose()
}

/// Refuses imports that cannot fit. The guest may have less room still, and an import then fails after the boot.
fn check_room(
    config: &SessionConfig,
    needed: u64,
    memory: DataSize,
    scratch: Option<&ScratchFile>,
) -> Result<()> {
    /// What the desktop guest's own system leaves of its disk.
    const DESKTOP_ROOM: u64 = 14 << 30;
    let on_disk = scratch.filter(|_| !config.is_starter_guest());
    let own_limit = match config.guest() {
        None => exec::LARGEST_DISK,
        Some(guest) if guest.is_desktop => DESKTOP_ROOM,
        Some(_) => u64::MAX,
    };
    let (room, fix) = match on_disk.map(ScratchFile::room).transpose()? {
        // A guest without a disk has its home folder in a tmpfs.
        None => (memory.bytes() / 2, "--memory gives the guest more"),
        Some(room) if room > own_limit => {
            (own_limit, "`exec` and `run --share` read files where they are")
        }
        Some(room) => (room, "free some space, or name a larger disk with --scratch"),
    };
    let [needed_mib, room_mib] = [needed.div_ceil(1 << 20), room >> 20].map(|mib| DataSize { mib });
    ensure!(
        needed <= room,
        "not started: the imports take {needed_mib}, and the session has room for {room_mib}; {fix}"
    );
    Ok(())
}
