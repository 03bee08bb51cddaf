//! Starts a session that is prepared: in the monitor, or in the emulated host.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use lacuna_emulator::agent::{follow_real_clock, open_port, open_port_as_it_is};
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::network::NetworkConfig;
use lacuna_protocol::saving::{Processor, Public};
use lacuna_protocol::{
    Agent, Backends, Boot, Descriptor, DeviceConfig, Machine, SoundRoute, Streams,
};
use rustix::fs::{OFlags, fcntl_setfl};

use super::console::{self, at_console};
use super::emulated::{
    AGENT_PORT, ConsolePipes, Emulated, FILES_PORT, NETWORK_PORT, desktop_ports,
};
use super::introduction::introduce;
use super::preparation::{Prepared, scratch_folder};
use super::window;
use crate::cli::checkpoint::Facts;
use crate::cli::options::{Guest, Role};
use crate::config::size::Size;
use crate::host::keyboard::Layout;
use crate::host::network::Net;
use crate::host::sound::Route;
use crate::host::{exec, kvm};
use crate::plan::peripherals::Peripherals;
use crate::session::control_server::ControlServer;
use crate::session::warden::{Desktop, DesktopSetup};
use crate::ui::message::say;
use lacuna_images::agents_disk;

impl<'a> Prepared<'a> {
    fn sound_through_desktop(&self) -> Option<Streams> {
        self.peripherals.sound.filter(|_| !matches!(self.route, Some(Route::Card(_))))
    }

    fn needs_desktop(&self) -> bool {
        self.peripherals.has_window || self.sound_through_desktop().is_some()
    }

    /// It comes last, so that no window opens for a session that is refused. Without `ports`, it also returns
    /// the monitor's end of their stream.
    fn open_desktop(
        &mut self,
        ports: Option<Vec<UnixStream>>,
    ) -> Result<(Option<Desktop<'a>>, Option<Descriptor>)> {
        let (system, peripherals) = (self.system, self.peripherals);
        let order = move |guest_tasks: &_, news| window::order(system, guest_tasks, news);
        let setup = DesktopSetup {
            protection: self.protection.clone(),
            window: peripherals.has_window.then(|| Box::new(order) as _),
            sound: self.sound_through_desktop(),
            ports,
        };
        let start = || Desktop::start(setup, &self.guest_tasks);
        let (desktop, peers) = self.needs_desktop().then(start).transpose()?.unzip();
        let (stream, news) = peers.map_or((None, None), |it| (it.monitor, it.agent_service));
        self.agent_config.window = news;
        introduce(system, peripherals, &self.findings, &self.drives.chains, self.scratch.as_ref());
        Ok((desktop, stream))
    }

    pub fn start_emulated(mut self) -> Result<u8> {
        let (system, peripherals) = (self.system, self.peripherals);
        // The emulated host opens the files again, but cannot build a guest, and is slow to fail.
        lacuna_emulator::check_qemu()?;
        system.boot(peripherals, self.drives.bootable())?;
        system.host().map(|_| Guest::Minimal.get()).transpose()?;
        Guest::EmulatedHost.get()?;
        let (mut ports, mut for_desktop) = (Vec::new(), Vec::new());
        for name in desktop_ports().filter(|_| self.needs_desktop()) {
            let (ours, theirs) = UnixStream::pair()?;
            ports.push((name, theirs.into()));
            for_desktop.insert(0, ours);
        }
        let (desktop, _) = self.open_desktop(Some(for_desktop))?;
        let mut port = |name: &str| {
            let (ours, theirs) = UnixStream::pair()?;
            ports.push((name.into(), theirs.into()));
            ours.set_nonblocking(true).map(|()| Descriptor::new(ours))
        };
        let ((console_input, console_output), (pipes, [to_console, from_console])) =
            (console::streams(peripherals.console)?, ConsolePipes::new()?);
        let backends = Backends {
            agent_config: self.agent_config,
            agent: port(AGENT_PORT)?,
            files: system.shares_files().then(|| port(FILES_PORT)).transpose()?,
            network: self
                .network
                .map(|it| port(NETWORK_PORT).map(|port| (it, port)))
                .transpose()?,
            console_input,
            console_output,
            to_console,
            from_console,
        };
        let (details, options) = (self.details, system.options());
        let (saver, scratch) = (self.saver, self.scratch);
        let session = Emulated::prepare((&details, options), peripherals, (saver, scratch), ports)?;
        at_console(peripherals.console, || {
            // Threads come after it, so that they too leave the signals to it.
            let control_server = ControlServer::new(details, self.guest_tasks)?;
            let running = session.start(pipes);
            let others = (&mut self.hardware, control_server);
            self.warden
                .serve(backends, (desktop, self.netlink_watcher), others, &|| running.status())
        })
    }

    fn public(&self, socket: Descriptor, boot: &Boot) -> Result<Public> {
        let shape = (&self.details, self.peripherals);
        let facts = Facts::describe(self.system, shape, boot, self.drives.stamps())?;
        let processor = match self.system.options().role {
            Role::Template { processor, .. } => processor,
            _ => Processor::Host,
        };
        Ok(Public { socket, facts: MemfdPayload::pack(&postcard::to_stdvec(&facts)?)?, processor })
    }

    pub fn start(mut self) -> Result<u8> {
        let (system, options) = (self.system, self.system.options());
        let Peripherals { has_window, console, sound, has_screen, card } = self.peripherals;
        let (origin, memory) = (options.origin.as_ref(), Size { mib: self.details.memory_mib });
        let kvm = Descriptor::new(kvm::open()?);
        let boot = system.boot(self.peripherals, self.drives.bootable())?;
        let restore =
            origin.map(|origin| origin.restore(self.protection.as_deref())).transpose()?;
        let public = self.saver.take().map(|socket| self.public(socket, &boot)).transpose()?;
        let port = |name, is_used: bool| {
            (options.in_emulated_host && is_used)
                .then(|| open_port(name).map(OwnedFd::from))
                .transpose()
        };
        let (relay, agents_port) =
            (port(NETWORK_PORT, options.network.net != Net::None)?, port(AGENT_PORT, true)?);
        agents_port.iter().try_for_each(|port| fcntl_setfl(port, OFlags::NONBLOCK))?;
        let (desktop, streams) = if options.in_emulated_host {
            // The first desktop process may have died already.
            let open = |name: String| {
                let port = open_port_as_it_is(&name)?;
                fcntl_setfl(&port, OFlags::NONBLOCK)?;
                Ok(Descriptor::new(port))
            };
            (
                None,
                desktop_ports()
                    .filter(|_| self.needs_desktop())
                    .map(open)
                    .collect::<Result<_>>()?,
            )
        } else {
            self.open_desktop(None).map(|(desktop, stream)| (desktop, Vec::from_iter(stream)))?
        };
        if let Some(scratch) = self.scratch.as_ref().filter(|_| system.host().is_some()) {
            self.drives.add_disk(self.warden.give_blank_disk(exec::blank_disk(scratch)?)?);
        }
        let (console_input, console_output) = console::streams(console)?;
        let route = match (sound, self.sound_through_desktop()) {
            (_, Some(_)) => SoundRoute::Desktop,
            (Some(_), None) => SoundRoute::Module,
            (None, None) => SoundRoute::Absent,
        };
        let card = card.map(|streams| DeviceConfig::Sound { route, streams });
        let screen = has_screen.then(|| DeviceConfig::Screen {
            keyboard_layout: Layout::of_host().file(),
            is_shown: has_window,
        });
        let map_bytes = self.capacity.for_block_map(memory);
        let machine = Machine {
            kvm,
            memory_bytes: memory.bytes(),
            cpus: self.details.cpus,
            boot,
            drives: self.drives.order(
                self.scratch,
                scratch_folder(options),
                map_bytes,
                self.layers,
            )?,
            console_input,
            console_output,
            console_patience: system.console_patience(self.peripherals),
            desktop: streams,
            devices: screen.into_iter().chain(card).collect(),
            // A machine that is saved always has a card, so that each session can choose its network.
            network: (self.network)
                .or(relay.map(|port| NetworkConfig::Relay(Descriptor::new(port))))
                .or((public.is_some() || origin.is_some()).then_some(NetworkConfig::Unplugged)),
            hardware: self.hardware.carry_out()?,
            boots_once: system.host().is_some(),
            agent: agents_port.map_or(Agent::Service(self.agent_config), |port| {
                Agent::Relay(Descriptor::new(port))
            }),
            agents_disk: system
                .file()
                .map(|_| agents_disk::make().map(Descriptor::new))
                .transpose()?,
            files_relay: port(FILES_PORT, system.shares_files())?.map(Descriptor::new),
            restore,
            public,
            trace: None,
        };
        at_console(console, || {
            let control_server = ControlServer::new(self.details, self.guest_tasks)?;
            if options.in_emulated_host {
                std::thread::spawn(|| {
                    follow_real_clock().inspect_err(|error| {
                        say(&format!("the guest's clock will not follow a suspend: {error}"))
                    })
                });
            }
            self.warden.run(
                machine,
                (desktop, self.netlink_watcher),
                &mut self.hardware,
                control_server,
            )
        })
    }
}
