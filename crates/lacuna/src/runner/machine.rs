//! Describes a machine to the monitor that runs it: on this host, or in the emulated host.

use anyhow::Result;
use lacuna_images::agents_disk;
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::network::NetworkConfig;
use lacuna_protocol::saving::{CpuModel, RestoreConfig, SavingConfig};
use lacuna_protocol::{
    AgentPeer, BootFiles, Descriptor, DesktopStream, MachineConfig, MonitorCommand,
};

use super::probe::Resources;
use super::{boot, console, saved};
use crate::config::{Role, SessionConfig};
use crate::host::scratch::ScratchFile;
use crate::host::{exec, kvm};
use crate::plan::MachinePlan;

/// The parts of a machine that can still be refused, and so are opened before any window is.
pub struct MachineBuilder<'a> {
    config: &'a SessionConfig,
    plan: &'a MachinePlan,
    kvm: Descriptor,
    boot: BootFiles,
    restore: Option<RestoreConfig>,
    public: Option<SavingConfig>,
}

/// Where a machine's devices lead: to back ends in its monitor, or to relays out of the emulated host.
pub struct Connections {
    pub scratch: Option<ScratchFile>,
    pub network: Option<NetworkConfig>,
    pub inner_network: Option<NetworkConfig>,
    pub agent: AgentPeer,
    pub desktop: Vec<DesktopStream>,
    pub files_relay: Option<Descriptor>,
}

impl<'a> MachineBuilder<'a> {
    /// `saver` is the socket through which a public machine is saved.
    pub fn open(
        config: &'a SessionConfig,
        plan: &'a MachinePlan,
        resources: &Resources,
        saver: Option<Descriptor>,
    ) -> Result<Self> {
        let kvm = Descriptor::new(kvm::open()?);
        let origin = resources.origin.as_ref();
        let boot = boot::open(config, plan, origin.is_some())?;
        let restore =
            origin.map(|origin| origin.restore(resources.protection.as_deref())).transpose()?;
        let make_public = |socket| {
            let facts = saved::describe(config, plan, resources.drives.stamps())?;
            let processor = match config.role {
                Role::Template { processor, .. } => processor,
                _ => CpuModel::Host,
            };
            anyhow::Ok(SavingConfig {
                socket,
                facts: MemfdPayload::pack(&facts.encode()?)?,
                processor,
            })
        };
        let public = saver.map(make_public).transpose()?;
        Ok(Self { config, plan, kvm, boot, restore, public })
    }

    pub fn finish(
        self,
        resources: &mut Resources,
        connections: Connections,
    ) -> Result<MonitorCommand> {
        let Self { config, plan, kvm, boot, restore, public } = self;
        let Connections { scratch, network, inner_network, agent, desktop, files_relay } =
            connections;
        if let Some(scratch) = scratch.as_ref().filter(|_| config.exec().is_some()) {
            resources
                .drives
                .add_disk(resources.monitor.give_blank_disk(exec::blank_disk(scratch)?)?);
        }
        let (console_input, console_output) = console::streams(plan.peripherals.console)?;
        // A machine that is saved always has a card, so that each session can choose its network.
        let always_has_card = public.is_some() || restore.is_some();
        let machine = MachineConfig {
            kvm,
            memory_bytes: plan.size.memory.bytes(),
            boot_memory_bytes: plan.size.boot_memory.map(|it| it.bytes()),
            cpus: plan.size.cpus,
            boot,
            drives: resources.drives.for_monitor(
                scratch,
                config.scratch.as_deref(),
                plan.size.block_maps,
            )?,
            console_input,
            console_output,
            console_patience: plan.console_patience,
            desktop,
            platform: plan.platform,
            devices: plan.devices.clone(),
            network: network.or(always_has_card.then_some(NetworkConfig::Unplugged)),
            inner_network,
            hardware: resources.hardware.take_assigned()?,
            boots_once: config.exec().is_some(),
            agent,
            agents_disk: config
                .boot_file()
                .filter(|_| !config.is_tor_gateway())
                .map(|_| agents_disk::make().map(Descriptor::new))
                .transpose()?,
            files_relay,
            has_files_device: plan.has_files_device,
            restore,
            public,
            trace: config.trace.then(|| Descriptor::copy_of(std::io::stderr())).transpose()?,
        };
        Ok(MonitorCommand::Start(machine.into()))
    }
}
