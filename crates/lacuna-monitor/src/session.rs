//! Builds a session from the warden's commands, and takes it down again.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use lacuna_devices::virtio::VsockPackets;
use lacuna_erase::{KernelMappings, PrivateMemory};
use lacuna_protocol::{
    AgentPeer, Descriptor, DesktopStream, MonitorCommand, MonitorLink, ProcessEnding, ProcessEvent,
};
use lacuna_sandbox::threads::{self, Thread};
use lacuna_sandbox::{Policy, ThreadRole};
use lacuna_vmm::{CpuChoice, Vcpu, VirtualMachine, VmConfig};
use nix::sys::signalfd::SignalFd;

use crate::absent::NoFiles;
use crate::agent_service::{AgentService, Stopper};
use crate::clock::{AgentClock, ClockWatch};
use crate::console::{ConsoleHold, ConsoleInput, ConsoleOutput, SavedTerminal};
use crate::desktop::DesktopConnection;
use crate::devices::{self, DeviceContext, OpenedBackends};
use crate::hardware::HardwareThreads;
use crate::keyring::Keyring;
use crate::libtpms::Libtpms;
use crate::mailbox::Mailbox;
use crate::media::{self, Drives, Media};
use crate::network::NetworkSetup;
use crate::relay::{self, RemoteFiles};
use crate::restoring::CheckpointReader;
use crate::saving::Saver;
use crate::supervisor::Supervisor;

const NOT_RESTORED: &str = "cannot restore the checkpoint";

/// The C libraries that had to start before the sandbox.
pub struct Libraries {
    pub usb: Option<lacuna_usb::Libusb>,
    pub tpm: Option<Libtpms>,
}

/// When it returns, every other thread has ended and every device is dropped.
pub fn run(
    link: &Arc<MonitorLink>,
    memory: &'static PrivateMemory,
    signals: &SignalFd,
    libraries: Libraries,
    files: Option<lacuna_files::FileServer>,
    mappings: KernelMappings,
) -> Result<ProcessEnding> {
    let mut media = Media::default();
    let mut uplink = NetworkSetup::default();
    let mut commands = Vec::new();
    let mut keyring = Keyring::default();
    let config = loop {
        match link.receive()? {
            Some(MonitorCommand::OpenImage(file)) => media.open_image(file.into_file()?, link)?,
            Some(MonitorCommand::OpenSeed(file)) => {
                link.send(&ProcessEvent::SeedOpened(media.open_seed(file.into_file()?)))?;
            }
            Some(MonitorCommand::OpenTunnel(file)) => {
                link.send(&ProcessEvent::TunnelOpened(uplink.open_tunnel(file.into_file()?)))?;
            }
            Some(MonitorCommand::OpenKey(key, certificate)) => {
                let certificate = certificate.map(Descriptor::into_file).transpose()?;
                keyring.open(&key.into_file()?, certificate.as_ref(), link)?
            }
            Some(MonitorCommand::Serve(config)) => {
                return crate::emulated::serve(
                    *config,
                    (uplink, keyring, files),
                    (memory, link, signals),
                );
            }
            Some(MonitorCommand::Hardware(command)) => commands.push(command),
            Some(MonitorCommand::Start(config)) => break *config,
            Some(_) => bail!("the warden's commands came out of order"),
            None => return Ok(ProcessEnding::Stopped),
        }
    };
    config.trace.map(|output| lacuna_base::trace::start(output.into_file()?)).transpose()?;
    let Drives { disks, cdroms, boot_order, public } =
        media.take_drives(config.drives, config.public.is_some(), link)?;
    let checkpoint =
        config.restore.map(CheckpointReader::open).transpose().context(NOT_RESTORED)?;
    let new = CpuChoice::New(config.public.as_ref().map(|it| it.processor).unwrap_or_default());
    let processor = checkpoint.as_ref().map_or(new, CheckpointReader::processor);
    let saver = config.public.map(|config| Saver::new(config, memory, public)).transpose()?;
    let kvm = config.kvm.into_file()?;
    let hold = ConsoleHold::default();
    let output = ConsoleOutput::new(config.console_output.into_file()?);
    let mailbox =
        Arc::new(Mailbox::new(output, hold.clone(), config.console_patience, saver.as_ref())?);

    // Dropped in the reverse of this order: the machine, the hardware and the desktop let the threads end, and then
    // they are joined.
    let mut threads = Vec::new();
    let connect = |streams: Vec<DesktopStream>| {
        let (desktop, sender, receiver) = DesktopConnection::new()?;
        for stream in streams {
            desktop.add_stream(stream)?;
        }
        io::Result::Ok((desktop, (sender, receiver)))
    };
    let (desktop, ends) =
        Some(config.desktop).filter(|it| !it.is_empty()).map(connect).transpose()?.unzip();
    let platform = config.platform;
    let boot_order =
        boot_order.into_iter().map(|it| devices::place_of(it, disks.len(), platform)).collect();
    let context = DeviceContext { memory, link, desktop: desktop.as_ref(), platform };
    let network =
        config.network.map(|config| uplink.start_for_card(config, memory, link)).transpose();
    let network = network.context("cannot start the network")?.map(|(network, mac)| match &saver {
        Some(saver) => (saver.watch(network), mac),
        None => (network, mac),
    });
    let inner_network =
        config.inner_network.map(|it| uplink.start_for_card(it, memory, link)).transpose()?;
    let mut hardware = HardwareThreads::new(config.hardware);
    let [agent, packets] = VsockPackets::pair()?;
    let (_stopper, agent_clock) = match start_agent_service(
        config.agent,
        packets,
        hold,
        &hardware,
        keyring,
        &context,
        &mut threads,
    ) {
        Err(error) if error.downcast_ref().is_some_and(is_cancelled) => {
            return Ok(ProcessEnding::Stopped);
        }
        started => started?,
    };
    let remote = config.files_relay.map(Descriptor::into_file).transpose()?.map(RemoteFiles::new);
    let files = files.map(|it| Box::new(it) as _).or(remote.map(|it| Box::new(it) as _));
    let files = files.or(config.has_files_device.then(|| Box::new(NoFiles::default()) as _));
    let agents_disk = config.agents_disk.map(|it| media::open_raw(it.into_file()?)).transpose()?;
    let usb = libraries.usb.map(|library| hardware.usb_backend(library, &context)).transpose()?;
    let hotplugged_bytes =
        config.boot_memory_bytes.map(|it| config.memory_bytes.saturating_sub(it));
    let backends = OpenedBackends {
        disks,
        cdroms,
        seed: media.seed,
        agents_disk,
        network,
        inner_network,
        agent,
        files,
        usb,
        tpm: libraries.tpm.map(|it| Box::new(it) as _),
        hotplugged_bytes,
    };
    let vm_config = VmConfig {
        kvm,
        mappings,
        memory_bytes: config.memory_bytes,
        boot_memory_bytes: config.boot_memory_bytes,
        cpus: config.cpus,
        processor,
        boot: config.boot,
        uefi_loaders: media.loaders,
        has_hotplug: hardware.has_hotplug(),
        boot_order,
        platform,
    };
    let (mut machine, vcpus) = VirtualMachine::new(vm_config, memory, |board| {
        // The desktop guest says that it is ready only where it can be saved.
        board.guest_files.extend(saver.is_some().then(|| ("opt/lacuna/public", vec![1])));
        devices::plug_all(board, backends, config.devices, &context)
    })?;
    start_threads(&machine, vcpus, &mailbox, memory, &mut threads)?;
    let is_restored = checkpoint.is_some();
    checkpoint
        .map_or(Ok(()), |checkpoint| checkpoint.restore(&mut machine))
        .context(NOT_RESTORED)?;
    hardware.start(&machine, commands, &context, &mut threads)?;
    if let Some((sender, receiver)) = ends {
        let [first, second] = [(); 2].map(|()| machine.board().clone());
        threads.push(threads::start(memory, "to-desktop", ThreadRole::Desktop, move || {
            sender.run(&first)
        })?);
        threads.push(threads::start(memory, "from-desktop", ThreadRole::Desktop, move || {
            receiver.run(&second)
        })?);
    }
    // The module's pages are never collapsed, and this would cost it its huge ones.
    if !memory.is_in_module() {
        lacuna_erase::process::forbid_page_collapse()?;
    }

    let terminal = SavedTerminal::of(config.console_input.into_file()?.into());
    let drained = machine.board().serial().drained().try_clone()?;
    let clock = ClockWatch::new(agent_clock)?;
    lacuna_sandbox::confine_thread(ThreadRole::Supervisor)?;
    terminal.make_raw()?;
    let input = ConsoleInput::new(terminal.file().clone(), terminal.is_terminal());
    Supervisor {
        machine: &mut machine,
        link,
        signals,
        mailbox: &mailbox,
        uplink,
        hardware: &hardware,
        desktop: desktop.as_ref(),
        input,
        drained,
        clock,
        boots_once: config.boots_once,
        is_restored,
        saver,
    }
    .run()
}

/// Whether the start was given up because the warden closed its link.
fn is_cancelled(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionAborted
}

fn start_agent_service(
    peer: AgentPeer,
    packets: VsockPackets,
    hold: ConsoleHold,
    hardware: &HardwareThreads,
    keyring: Keyring,
    &DeviceContext { memory, link, .. }: &DeviceContext,
    threads: &mut Vec<Thread>,
) -> Result<(Stopper, Option<Arc<AgentClock>>)> {
    // With `--emulate` the agent service has no clock here, and the guest follows the emulated host's clock.
    let mut clock = None;
    let (body, stopper): (Box<dyn FnOnce() + Send>, _) = match peer {
        AgentPeer::Service(mut agent_config) => {
            let pool = keyring.start(agent_config.tokens.as_mut(), memory, threads)?;
            let (agent_service, stopper) = AgentService::new(
                agent_config,
                (packets, hold),
                pool,
                hardware.on_keyboard(),
                link.as_fd(),
            )?;
            clock = Some(agent_service.clock());
            (Box::new(|| agent_service.run()), stopper)
        }
        AgentPeer::Relay(stream) => {
            let stream = stream.into_file()?;
            let (stopper, stop) = Stopper::new()?;
            (Box::new(move || drop(relay::carry_packets(&packets, &stream, stop.as_fd()))), stopper)
        }
    };
    threads.push(threads::start(memory, "agent-service", ThreadRole::AgentService, body)?);
    Ok((stopper, clock))
}

fn start_threads(
    machine: &VirtualMachine,
    vcpus: Vec<Vcpu>,
    mailbox: &Arc<Mailbox>,
    memory: &'static PrivateMemory,
    threads: &mut Vec<Thread>,
) -> Result<()> {
    for worker in machine.board().workers() {
        let policy = Policy::from(ThreadRole::Device).and(worker.policy);
        threads.push(threads::start(memory, worker.name, policy, worker.body)?);
    }
    for (index, vcpu) in vcpus.into_iter().enumerate() {
        let board = machine.board().clone();
        let mailbox = mailbox.clone();
        let serve = move || vcpu.serve(&board, &*mailbox);
        threads.push(threads::start(memory, &format!("vcpu{index}"), ThreadRole::Vcpu, serve)?);
    }
    Ok(())
}
