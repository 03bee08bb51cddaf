//! `lacuna run` and `lacuna exec`: checks everything that can be checked, and then starts the session.

mod boot;
mod console;
mod drives;
mod introduction;
mod system;
mod window;

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Result, ensure};
use lacuna_emulator::agent::open_port;
use lacuna_emulator::recipe::DESKTOP_IMAGE;
use lacuna_erase::module::Refusal;
use lacuna_monitor::network::Uplink;
use lacuna_protocol::network::Network;
use lacuna_protocol::{Agent, Descriptor, Machine, Needs, Sound};
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::OFlags;

use self::console::at_console;
use self::drives::Drives;
use self::introduction::introduce;
pub use self::system::System;
use crate::announcement::Announcement;
use crate::emulate::{AGENT_PORT, DESKTOP_PORT, Emulated, FILES_PORT, NETWORK_PORT, RealNetwork};
use crate::hardware::Hardware;
use crate::host::capacity::Capacity;
use crate::host::display::WindowSystem;
use crate::host::keyboard::Layout;
use crate::host::protection::Protection;
use crate::host::sound::Route;
use crate::host::{kvm, modules};
use crate::image::{Chain, open_file};
use crate::levels::{self, Conditions, Window};
use crate::message::say;
use crate::network::{Net, Plan};
use crate::options::{Guest, RunOptions, SessionOptions};
use crate::peripherals::{Console, Peripherals};
use crate::scratch::Scratch;
use crate::share::Shared;
use crate::size::Size;
use crate::warden::{Desktop, Warden};
use crate::{agents_disk, exec};

/// As from a shell.
const NOT_FOUND: u8 = 127;

/// `lacuna run` and `lacuna open`.
pub fn guest(mut options: RunOptions) -> Result<u8> {
    if options.desktop {
        ensure!(
            options.image.path.is_none() && options.kernel.is_none(),
            "--desktop is an image itself, and cannot go with another, or with --kernel"
        );
        // The first build takes minutes, so what is sure to fail does so before it.
        Peripherals::choose(System::Guest(&options))?;
        options.document.as_deref().map(open_file).transpose()?;
        if options.session.emulate {
            lacuna_emulator::check_qemu()
        } else {
            kvm::open().map(drop)
        }?;
        options.image.path = Some(Guest::Desktop.get()?.join(DESKTOP_IMAGE));
    }
    run(System::Guest(&options))
}

pub fn run(system: System) -> Result<u8> {
    let options = system.options();
    if let Some(name) =
        system.host().filter(|_| !options.in_emulated_host).and_then(exec::missing_program)
    {
        say(&format!("{}: command not found", name.display()));
        return Ok(NOT_FOUND);
    }
    let emulating = options.emulate && !options.in_emulated_host;
    ensure!(
        !options.emulate || options.hardware.is_empty(),
        "--usb, --vfio and --input usb cannot go with --emulate: the emulated host has none of this host's devices"
    );
    let peripherals = Peripherals::choose(system)?;
    let Peripherals { has_window, console, sound } = peripherals;
    if has_window || system.host().is_some() {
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
    let details = system.settle(in_ram, has_window)?;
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
    let needs =
        Needs { nat, usb: hardware.route().is_some(), vfio: uses_vfio, files: share.is_some() };
    let warden = Warden::start(protection.as_ref(), needs, share)?;
    let mut drives =
        system.guest().map(|it| Drives::open(it, &warden)).transpose()?.unwrap_or_default();
    let (reception, mut brief) = window::receive(system, has_window)?;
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
            .then(|| drives.chains.iter().find_map(Chain::cached_because)),
        has_console: console != Console::None || system.host().is_some(),
        has_clipboard: false,
        files: shared.as_ref().map(Shared::keeps_access_times),
        window: has_window.then(|| Window { system: WindowSystem::of_host(), renderer: None }),
        sound: route.as_ref(),
        wire: plan.as_ref().map(Plan::wire),
        hardware: Some(&hardware),
    });
    levels::enforce(&options.require, &findings)?;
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
        ensure!(
            !drives.chains.iter().any(Chain::has_block_device),
            "--emulate cannot read a block device; copy it to a file"
        );
        // The emulated host opens these again, but cannot build a guest, and is slow to fail.
        lacuna_emulator::check_qemu()?;
        system.boot(peripherals, drives.bootable())?;
        system.host().map(|_| Guest::Minimal.get()).transpose()?;
        Guest::EmulatedHost.get()?;
        let (desktop, stream) = open()?;
        let network = network.map(|order| RealNetwork { uplink, order, lookout });
        let session = Emulated {
            details,
            arguments: options.arguments.clone(),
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
        drives: drives.order(scratch, folder, capacity.for_block_map(memory))?,
        console_input,
        console_output,
        console_patience: system.console_patience(peripherals),
        desktop: stream.map(Descriptor::new),
        window: has_window
            .then(|| lacuna_protocol::Window { keyboard_layout: Layout::of_host().file() }),
        sound: sound
            .map(|streams| (if through_module { Sound::Module } else { Sound::Desktop }, streams)),
        network: network.or(relay.map(|port| Network::Relay(Descriptor::new(port)))),
        hardware: hardware.carry_out()?,
        boots_once: system.host().is_some(),
        agent: agents_port
            .map_or(Agent::Liaison(brief), |port| Agent::Relay(Descriptor::new(port))),
        agents_disk: system.file().map(|_| agents_disk::make().map(Descriptor::new)).transpose()?,
        files_relay: port(FILES_PORT, system.shares_files())?.map(Descriptor::new),
    };
    at_console(console, |_| {
        warden.run(machine, desktop, lookout, &mut hardware, Announcement::new(details, reception)?)
    })
}

fn protect(options: &SessionOptions) -> Result<Option<Protection>> {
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
