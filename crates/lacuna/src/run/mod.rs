//! Checks everything that can be checked, and then starts a session.

mod boot;
mod choice;
mod console;
mod drives;
mod introduction;
mod system;
mod window;

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Result, ensure};
use lacuna_emulator::agent::open_port;
use lacuna_erase::module::Refusal;
use lacuna_monitor::network::Uplink;
use lacuna_protocol::liaison::Parcel;
use lacuna_protocol::network::Network;
use lacuna_protocol::saving::{Processor, Public};
use lacuna_protocol::{Agent, Descriptor, Machine, Needs, Sound};
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::OFlags;

pub use self::choice::{guest, program};
use self::console::at_console;
use self::drives::Drives;
use self::introduction::introduce;
pub use self::system::System;
use crate::announcement::Announcement;
use crate::checkpoint::{Facts, Layers};
use crate::emulate::{AGENT_PORT, DESKTOP_PORT, Emulated, FILES_PORT, NETWORK_PORT, RealNetwork};
use crate::hardware::Hardware;
use crate::host::capacity::Capacity;
use crate::host::display::WindowSystem;
use crate::host::keyboard::Layout;
use crate::host::protection::Protection;
use crate::host::sound::Route;
use crate::host::{kvm, modules};
use crate::image::Chain;
use crate::levels::{self, Conditions, Window};
use crate::message::say;
use crate::network::{Net, Plan};
use crate::options::{Guest, Role, SessionOptions};
use crate::peripherals::{Console, Peripherals};
use crate::scratch::Scratch;
use crate::share::Shared;
use crate::size::Size;
use crate::warden::{Desktop, Warden};
use crate::{agents_disk, exec};

fn run(system: System) -> Result<u8> {
    let options = system.options();
    let (origin, is_public) = (options.origin.as_ref(), options.role.is_public());
    origin.map(|origin| origin.check_network(&options.network.net)).transpose()?;
    let emulating = options.emulate && !options.in_emulated_host;
    ensure!(
        !options.emulate || options.hardware.is_empty(),
        "--usb, --vfio and --input usb cannot go with --emulate: the emulated host has none of this host's devices"
    );
    let peripherals = Peripherals::choose(system)?;
    let Peripherals { has_window, console, sound, has_screen, card } = peripherals;
    if has_window || system.runs_program() {
        // After Ctrl-Z the window would still close, with nobody awake to end the session, and a program
        // would go on taking the terminal's keys.
        SigSet::from(Signal::SIGTSTP).thread_block()?;
    }
    let protection = protect(options)?;
    let safeguards = protection.as_ref().map(|protection| protection.safeguards);
    let in_ram = Capacity::of_host();
    let uses_vfio = !options.hardware.vfio.is_empty();
    // VFIO pins all of the guest's RAM.
    let can_swap = !uses_vfio && safeguards.is_some_and(|safeguards| safeguards.swaps_encrypted());
    let capacity = if can_swap { in_ram.counting_swap() } else { in_ram };
    let details = system.settle(in_ram, has_screen)?;
    let memory = Size { mib: details.memory_mib };
    capacity.check(memory)?;
    if can_swap {
        capacity.declare_to_oom_killer(memory);
    }

    let mut hardware = Hardware::plan(&options.hardware, protection.as_ref())?;
    if uses_vfio {
        crate::vfio::allow_locking(memory)?;
    }

    let nat = options.network.net == Net::Nat && !options.emulate;
    let shared = if options.in_emulated_host { None } else { system.share()? };
    let share = shared.as_ref().map(Shared::order).transpose()?;
    // With --emulate, this process serves them.
    let (share, real_share) = if emulating { (None, share) } else { (share, None) };
    let (usb, files) = (hardware.route().is_some(), share.is_some());
    let needs = Needs { nat, usb, vfio: uses_vfio, files, saving: is_public };
    let warden = Warden::start(protection.as_ref(), needs, share)?;
    let mut drives =
        system.guest().map(|it| Drives::open(it, &warden)).transpose()?.unwrap_or_default();
    ensure!(
        !(is_public || emulating) || !drives.has_block_device(),
        "a primary, a checkpoint and --emulate cannot use a block device; copy it to a file"
    );
    let layers = origin.filter(|_| !emulating).map(|origin| origin.layers(&drives.stamps()));
    let Layers { of_disks: layers, cached_because } = layers.transpose()?.unwrap_or_default();
    let (mut reception, mut brief) = window::receive(system, has_window)?;
    let saver = is_public.then(|| reception.add_saver()).transpose()?;
    // With --emulate, the back end runs in this process, on the real host.
    let mut uplink = Uplink::default();
    let open_tunnel = |file| match emulating {
        true => uplink.open_tunnel(file).map_err(anyhow::Error::msg),
        false => warden.open_tunnel(file),
    };
    let plan = match options.in_emulated_host {
        true => None,
        false => Plan::make(&options.network, protection.as_ref(), open_tunnel)?,
    };

    let route = sound.map(|streams| Route::take(protection.as_ref(), streams));
    let findings = levels::assess(&Conditions {
        safeguards,
        disk: (!drives.is_empty() || system.host().is_some())
            .then(|| drives.chains.iter().find_map(Chain::cached_because).or(cached_because)),
        has_console: console != Console::None || system.runs_program(),
        has_clipboard: false,
        files: shared.as_ref().map(Shared::keeps_access_times),
        window: has_window.then(|| Window { system: WindowSystem::of_host(), renderer: None }),
        sound: route.as_ref(),
        wire: plan.as_ref().map(Plan::wire),
        hardware: Some(&hardware),
    });
    levels::enforce(if is_public { &[] } else { &options.require }, &findings)?;
    let folder = if options.in_emulated_host {
        Some(Path::new(lacuna_emulator::SCRATCH))
    } else {
        options.scratch.as_deref()
    };
    let is_writable = drives.disks() > 0 || system.host().is_some();
    let scratch =
        (is_writable || options.scratch.is_some()).then(|| Scratch::create(folder)).transpose()?;
    let (network, lookout) = plan.map(Plan::carry_out).transpose()?.unzip();
    let lookout = lookout.flatten();
    brief.cable = origin.map(|origin| origin.cable(network.as_ref()));

    let through_module = matches!(route, Some(Route::Card(_)));
    let through_desktop = sound.filter(|_| !through_module);
    let needs_desktop = has_window || through_desktop.is_some();
    // It comes last, so that no window opens for a session that is refused.
    let mut open = || {
        let window =
            has_window.then(|| window::order(system, &reception, &mut brief)).transpose()?;
        let start = || Desktop::start(protection.as_ref(), window, through_desktop);
        let started = needs_desktop.then(start).transpose()?.unzip();
        introduce(system, peripherals, &findings, &drives.chains, scratch.as_ref());
        anyhow::Ok(started)
    };

    if emulating {
        drop(warden);
        // The emulated host opens these again, but cannot build a guest, and is slow to fail.
        lacuna_emulator::check_qemu()?;
        system.boot(peripherals, drives.bootable())?;
        system.host().map(|_| Guest::Minimal.get()).transpose()?;
        Guest::EmulatedHost.get()?;
        let (desktop, stream) = open()?;
        let network = network.map(|order| RealNetwork { uplink, order, lookout });
        let session = Emulated {
            details,
            options,
            saver,
            peripherals,
            scratch,
            desktop,
            stream,
            network,
            share: real_share,
        };
        return at_console(console, |terminal| session.run(terminal, reception, brief));
    }
    let kvm = Descriptor::new(kvm::open()?);
    let boot = system.boot(peripherals, drives.bootable())?;
    let restore = origin.map(|origin| origin.restore(protection.as_ref())).transpose()?;
    let describe = |door| {
        let facts = Facts::describe(system, (&details, peripherals), &boot, drives.stamps())?;
        let processor = match options.role {
            Role::Template { processor, .. } => processor,
            _ => Processor::Host,
        };
        anyhow::Ok(Public { door, facts: Parcel::pack(&postcard::to_stdvec(&facts)?)?, processor })
    };
    let public = saver.map(describe).transpose()?;
    let (desktop, stream) = if options.in_emulated_host {
        (None, needs_desktop.then(|| open_port(DESKTOP_PORT)).transpose()?.map(OwnedFd::from))
    } else {
        let (desktop, stream) = open()?;
        (desktop, stream.map(OwnedFd::from))
    };
    if let Some(scratch) = scratch.as_ref().filter(|_| system.host().is_some()) {
        drives.add_disk(warden.give_blank_disk(exec::blank_disk(scratch)?)?);
    }
    let port = |name, is_used: bool| {
        (options.in_emulated_host && is_used)
            .then(|| open_port(name).map(OwnedFd::from))
            .transpose()
    };
    let (relay, agents_port) =
        (port(NETWORK_PORT, options.network.net != Net::None)?, port(AGENT_PORT, true)?);
    stream
        .iter()
        .chain(&agents_port)
        .try_for_each(|stream| rustix::fs::fcntl_setfl(stream, OFlags::NONBLOCK))?;
    let (console_input, console_output) = console::streams(console)?;
    let machine = Machine {
        kvm,
        memory_bytes: memory.bytes(),
        cpus: details.cpus,
        boot,
        drives: drives.order(scratch, folder, capacity.for_block_map(memory), layers)?,
        console_input,
        console_output,
        console_patience: system.console_patience(peripherals),
        desktop: stream.map(Descriptor::new),
        window: has_screen.then(|| lacuna_protocol::Window {
            keyboard_layout: Layout::of_host().file(),
            is_shown: has_window,
        }),
        sound: card.map(|streams| match sound {
            Some(_) if through_module => (Sound::Module, streams),
            Some(_) => (Sound::Desktop, streams),
            None => (Sound::Absent, streams),
        }),
        // A machine that is saved always has a card, so that each session can choose its network.
        network: network
            .or(relay.map(|port| Network::Relay(Descriptor::new(port))))
            .or((is_public || origin.is_some()).then_some(Network::Unplugged)),
        hardware: hardware.carry_out()?,
        boots_once: system.host().is_some(),
        agent: agents_port
            .map_or(Agent::Liaison(brief), |port| Agent::Relay(Descriptor::new(port))),
        agents_disk: system.file().map(|_| agents_disk::make().map(Descriptor::new)).transpose()?,
        files_relay: port(FILES_PORT, system.shares_files())?.map(Descriptor::new),
        restore,
        public,
    };
    at_console(console, |_| {
        warden.run(machine, desktop, lookout, &mut hardware, Announcement::new(details, reception)?)
    })
}

fn protect(options: &SessionOptions) -> Result<Option<Protection>> {
    match options.role {
        Role::Primary if !options.emulate => return Ok(Protection::for_primary()),
        Role::Primary | Role::Template { .. } => return Ok(None),
        Role::Private | Role::Child { .. } => {}
    }
    let protection = (!options.emulate).then(|| Protection::take(options.keep_in_ram));
    match protection.as_ref().map(|protection| &protection.module) {
        None | Some(Ok(_) | Err(Refusal::NotLoaded)) => {}
        Some(Err(refusal)) => {
            say(&format!("going on without the kernel modules: {}", modules::explain(refusal)))
        }
    }
    ensure!(
        !options.keep_in_ram || protection.as_ref().is_some_and(|it| it.safeguards.stays_in_ram()),
        "not started: --keep-in-ram needs the kernel modules, /dev/udmabuf or a systemd user session, and cannot go with --emulate; see `lacuna doctor`"
    );
    Ok(protection)
}
