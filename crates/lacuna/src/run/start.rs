//! Starts a session that is prepared: in the monitor, or in the emulated host.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use lacuna_emulator::agent::open_port;
use lacuna_protocol::liaison::Parcel;
use lacuna_protocol::network::Network;
use lacuna_protocol::saving::{Processor, Public};
use lacuna_protocol::{Agent, Boot, Descriptor, Machine, Sound, Streams, Window};
use rustix::fs::OFlags;

use super::console::{self, at_console};
use super::introduction::introduce;
use super::preparation::{Prepared, scratch_folder};
use super::window;
use crate::announcement::Announcement;
use crate::checkpoint::Facts;
use crate::emulate::{AGENT_PORT, DESKTOP_PORT, Emulated, FILES_PORT, NETWORK_PORT, RealNetwork};
use crate::host::keyboard::Layout;
use crate::host::kvm;
use crate::host::sound::Route;
use crate::network::Net;
use crate::options::{Guest, Role};
use crate::peripherals::Peripherals;
use crate::size::Size;
use crate::warden::Desktop;
use crate::{agents_disk, exec};

impl Prepared<'_> {
    fn sound_through_desktop(&self) -> Option<Streams> {
        self.peripherals.sound.filter(|_| !matches!(self.route, Some(Route::Card(_))))
    }

    fn needs_desktop(&self) -> bool {
        self.peripherals.has_window || self.sound_through_desktop().is_some()
    }

    /// It comes last, so that no window opens for a session that is refused.
    fn open_desktop(&mut self) -> Result<(Option<Desktop>, Option<UnixStream>)> {
        let (system, peripherals) = (self.system, self.peripherals);
        let order = || window::order(system, &self.reception, &mut self.brief);
        let window = peripherals.has_window.then(order).transpose()?;
        let start =
            || Desktop::start(self.protection.as_ref(), window, self.sound_through_desktop());
        let started = self.needs_desktop().then(start).transpose()?.unzip();
        introduce(system, peripherals, &self.findings, &self.drives.chains, self.scratch.as_ref());
        Ok(started)
    }

    pub fn start_emulated(mut self) -> Result<u8> {
        let (system, peripherals) = (self.system, self.peripherals);
        // The emulated host opens the files again, but cannot build a guest, and is slow to fail.
        lacuna_emulator::check_qemu()?;
        system.boot(peripherals, self.drives.bootable())?;
        system.host().map(|_| Guest::Minimal.get()).transpose()?;
        Guest::EmulatedHost.get()?;
        let (desktop, stream) = self.open_desktop()?;
        let Self { details, saver, scratch, uplink, lookout, reception, brief, .. } = self;
        let session = Emulated {
            details,
            options: system.options(),
            saver,
            peripherals,
            scratch,
            desktop,
            stream,
            network: self.network.map(|order| RealNetwork { uplink, order, lookout }),
            share: self.real_share,
            keeper: Some(self.warden).filter(|_| brief.tokens.is_some()),
        };
        at_console(peripherals.console, |terminal| session.run(terminal, reception, brief))
    }

    fn public(&self, door: Descriptor, boot: &Boot) -> Result<Public> {
        let shape = (&self.details, self.peripherals);
        let facts = Facts::describe(self.system, shape, boot, self.drives.stamps())?;
        let processor = match self.system.options().role {
            Role::Template { processor, .. } => processor,
            _ => Processor::Host,
        };
        Ok(Public { door, facts: Parcel::pack(&postcard::to_stdvec(&facts)?)?, processor })
    }

    pub fn start(mut self) -> Result<u8> {
        let (system, options) = (self.system, self.system.options());
        let Peripherals { has_window, console, sound, has_screen, card } = self.peripherals;
        let (origin, memory) = (options.origin.as_ref(), Size { mib: self.details.memory_mib });
        let kvm = Descriptor::new(kvm::open()?);
        let boot = system.boot(self.peripherals, self.drives.bootable())?;
        let restore = origin.map(|origin| origin.restore(self.protection.as_ref())).transpose()?;
        let public = self.saver.take().map(|door| self.public(door, &boot)).transpose()?;
        let port = |name, is_used: bool| {
            (options.in_emulated_host && is_used)
                .then(|| open_port(name).map(OwnedFd::from))
                .transpose()
        };
        let (desktop, stream) = if options.in_emulated_host {
            (None, port(DESKTOP_PORT, self.needs_desktop())?)
        } else {
            let (desktop, stream) = self.open_desktop()?;
            (desktop, stream.map(OwnedFd::from))
        };
        if let Some(scratch) = self.scratch.as_ref().filter(|_| system.host().is_some()) {
            self.drives.add_disk(self.warden.give_blank_disk(exec::blank_disk(scratch)?)?);
        }
        let (relay, agents_port) =
            (port(NETWORK_PORT, options.network.net != Net::None)?, port(AGENT_PORT, true)?);
        stream
            .iter()
            .chain(&agents_port)
            .try_for_each(|stream| rustix::fs::fcntl_setfl(stream, OFlags::NONBLOCK))?;
        let (console_input, console_output) = console::streams(console)?;
        let sounds_way = match (sound, self.sound_through_desktop()) {
            (_, Some(_)) => Sound::Desktop,
            (Some(_), None) => Sound::Module,
            (None, None) => Sound::Absent,
        };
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
            desktop: stream.map(Descriptor::new),
            window: has_screen.then(|| Window {
                keyboard_layout: Layout::of_host().file(),
                is_shown: has_window,
            }),
            sound: card.map(|streams| (sounds_way, streams)),
            // A machine that is saved always has a card, so that each session can choose its network.
            network: (self.network)
                .or(relay.map(|port| Network::Relay(Descriptor::new(port))))
                .or((public.is_some() || origin.is_some()).then_some(Network::Unplugged)),
            hardware: self.hardware.carry_out()?,
            boots_once: system.host().is_some(),
            agent: agents_port
                .map_or(Agent::Liaison(self.brief), |port| Agent::Relay(Descriptor::new(port))),
            agents_disk: system
                .file()
                .map(|_| agents_disk::make().map(Descriptor::new))
                .transpose()?,
            files_relay: port(FILES_PORT, system.shares_files())?.map(Descriptor::new),
            restore,
            public,
        };
        at_console(console, |_| {
            let announcement = Announcement::new(self.details, self.reception)?;
            self.warden.run(machine, desktop, self.lookout, &mut self.hardware, announcement)
        })
    }
}
