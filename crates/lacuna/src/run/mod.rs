//! `lacuna run`: checks everything that can be checked, and then starts the session.

mod boot;
mod console;

use std::io::IsTerminal;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Result, ensure};
use lacuna_emulator::agent::open_port;
use lacuna_emulator::recipe::EMULATED_HOST;
use lacuna_erase::module::Refusal;
use lacuna_monitor::network::Uplink;
use lacuna_protocol::network::Network;
use lacuna_protocol::{Descriptor, Machine, Needs, Sound, Typing};
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::OFlags;

use self::console::at_console;
use crate::emulate::{DESKTOP_PORT, Emulated, NETWORK_PORT, RealNetwork};
use crate::hardware::Hardware;
use crate::host::capacity::Capacity;
use crate::host::display::WindowSystem;
use crate::host::keyboard::Layout;
use crate::host::protection::Protection;
use crate::host::sound::Route;
use crate::host::{kvm, modules};
use crate::image::Chain;
use crate::levels::{self, Conditions, Finding, Window};
use crate::message::say;
use crate::network::{Net, Plan};
use crate::options::{Firmware, Input, RunOptions};
use crate::peripherals::Peripherals;
use crate::scratch::Scratch;
use crate::sessions::{Announcement, Details};
use crate::size::Size;
use crate::warden::{Desktop, Warden};

const STARTER_MEMORY: Size = Size { mib: 256 };

pub fn run(options: &RunOptions) -> Result<u8> {
    let emulating = options.emulate && !options.in_emulated_host;
    ensure!(
        !options.emulate || options.hardware.is_empty(),
        "--usb, --vfio and --input usb cannot go with --emulate: the emulated host has none of this host's devices"
    );
    let peripherals = Peripherals::choose(options)?;
    let Peripherals { has_window, has_console, sound } = peripherals;
    if has_window {
        // After Ctrl-Z the window would still close, with nobody awake to end the session.
        SigSet::from(Signal::SIGTSTP).thread_block()?;
    }
    let protection = (!options.emulate).then(|| Protection::take(options.keep_in_ram));
    let safeguards = protection.as_ref().map(|protection| protection.safeguards);
    match protection.as_ref().map(|protection| &protection.module) {
        None | Some(Ok(_) | Err(Refusal::NotLoaded)) => {}
        Some(Err(refusal)) => {
            say(&format!("going on without the kernel modules: {}", modules::explain(refusal)))
        }
    }
    ensure!(
        !options.keep_in_ram || safeguards.is_some_and(|safeguards| safeguards.stays_in_ram()),
        "not started: --keep-in-ram needs the kernel modules, /dev/udmabuf or a systemd user session, and cannot go with --emulate; see `lacuna doctor`"
    );
    let in_ram = Capacity::of_host();
    let uses_vfio = !options.hardware.vfio.is_empty();
    // VFIO pins all of the guest's RAM.
    let can_swap = !uses_vfio && safeguards.is_some_and(|safeguards| safeguards.swaps_encrypted());
    let capacity = if can_swap { in_ram.counting_swap() } else { in_ram };
    let details = settle(options, in_ram)?;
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
    let needs = Needs { nat, usb: hardware.route().is_some(), vfio: uses_vfio };
    let warden = Warden::start(protection.as_ref(), needs)?;
    let (chain, facts) = warden.open_image(&options.image)?.unzip();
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
        disk: chain.as_ref().map(Chain::cached_because),
        has_console,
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
    let is_writable = facts.is_some_and(|facts| !facts.optical);
    let scratch =
        (is_writable || options.scratch.is_some()).then(|| Scratch::create(folder)).transpose()?;
    let (network, lookout) = plan.map(Plan::carry_out).transpose()?.unzip();
    let lookout = lookout.flatten();

    let through_module = matches!(route, Some(Route::Card(_)));
    let through_desktop = sound.filter(|_| !through_module);
    let needs_desktop = has_window || through_desktop.is_some();
    // It comes last, so that no window opens for a session that is refused.
    let open = || {
        let typing = if details.usb_input { Typing::OverUsb } else { Typing::InWindow };
        let start =
            || Desktop::start(protection.as_ref(), has_window.then_some(typing), through_desktop);
        let started = needs_desktop.then(start).transpose()?.unzip();
        introduce(options, peripherals, &findings, chain.as_ref(), scratch.as_ref());
        anyhow::Ok(started)
    };

    if emulating {
        drop(warden);
        ensure!(
            !chain.as_ref().is_some_and(Chain::has_block_device),
            "--emulate cannot read a block device; copy it to a file"
        );
        // The emulated host opens these again, but cannot build a guest, and is slow to fail.
        lacuna_emulator::check_qemu()?;
        boot::files(options, peripherals, facts)?;
        EMULATED_HOST.get()?;
        let (desktop, stream) = open()?;
        let network = network.map(|order| RealNetwork { uplink, order, lookout });
        let session = Emulated { details, peripherals, scratch, desktop, stream, network };
        return at_console(has_console, |terminal| session.run(terminal));
    }
    let kvm = Descriptor::new(kvm::open()?);
    let boot = boot::files(options, peripherals, facts)?;
    let (desktop, stream) = if options.in_emulated_host {
        (None, needs_desktop.then(|| open_port(DESKTOP_PORT)).transpose()?.map(OwnedFd::from))
    } else {
        let (desktop, stream) = open()?;
        (desktop, stream.map(OwnedFd::from))
    };
    stream.iter().try_for_each(|stream| rustix::fs::fcntl_setfl(stream, OFlags::NONBLOCK))?;
    let is_relayed = options.in_emulated_host && options.network.net != Net::None;
    let relay = is_relayed.then(|| open_port(NETWORK_PORT)).transpose()?;
    let (console_input, console_output) = console::streams(has_console)?;
    let machine = Machine {
        kvm,
        memory_bytes: memory.bytes(),
        cpus: details.cpus,
        boot,
        scratch: scratch.map(|scratch| lacuna_protocol::Scratch {
            file: Descriptor::new(scratch.file),
            capacity: scratch.capacity,
            map_bytes: capacity.for_block_map(memory).bytes(),
        }),
        console_input,
        console_output,
        desktop: stream.map(Descriptor::new),
        window: has_window
            .then(|| lacuna_protocol::Window { keyboard_layout: Layout::of_host().file() }),
        sound: sound
            .map(|streams| (if through_module { Sound::Module } else { Sound::Desktop }, streams)),
        network: network.or(relay.map(|port| Network::Relay(Descriptor::new(port)))),
        hardware: hardware.carry_out()?,
    };
    at_console(has_console, |_| {
        warden.run(machine, desktop, lookout, &mut hardware, &Announcement::new(details)?)
    })
}

fn is_starter(options: &RunOptions) -> bool {
    options.image.path.is_none() && options.kernel.is_none()
}

/// Fills in the defaults, and refuses what cannot work.
fn settle(options: &RunOptions, in_ram: Capacity) -> Result<Details> {
    let uses_firmware = options.image.path.is_some() && options.kernel.is_none();
    ensure!(
        uses_firmware || options.firmware == Firmware::Auto,
        "--firmware needs an image, and cannot go with --kernel"
    );
    ensure!(
        !uses_firmware || options.cmdline.is_none(),
        "--cmdline needs --kernel; an image's own boot loader sets its command line"
    );

    let (memory, cpus) = if is_starter(options) {
        (STARTER_MEMORY, 1)
    } else {
        let usual = if options.emulate { 1024 } else { 2048 };
        let spare = (in_ram.obtainable.mib / 2).max(STARTER_MEMORY.mib);
        let several = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        (Size { mib: spare.min(usual) }, 1 + u8::from(several && !options.emulate))
    };
    let memory = options.memory.unwrap_or(memory);
    Ok(Details {
        image: options
            .image
            .path
            .as_ref()
            .or(options.kernel.as_ref())
            .map(|path| path.display().to_string()),
        memory_mib: memory.mib,
        cpus: options.cpus.unwrap_or(cpus),
        emulated: options.emulate,
        usb_input: options.hardware.input == Some(Input::Usb),
        uptime_seconds: 0,
    })
}

fn introduce(
    options: &RunOptions,
    peripherals: Peripherals,
    findings: &[Finding],
    chain: Option<&Chain>,
    scratch: Option<&Scratch>,
) {
    if let Some(scratch) = scratch.filter(|scratch| scratch.fell_back) {
        say(&format!(
            "no disk is writable, so the guest's writes take RAM, in the tmpfs {}; --scratch DIR chooses a folder",
            scratch.place
        ));
    }
    for path in chain.into_iter().flat_map(Chain::losing_access_time) {
        say(&format!(
            "{} is another user's, so its access time may show that it was used",
            path.display()
        ));
    }
    let summary = levels::summary(findings);
    let escape = match peripherals {
        Peripherals { has_window: true, .. } => {
            " Ctrl+Alt+Shift+Backspace in the window ends the session."
        }
        _ if std::io::stdin().is_terminal() => " Ctrl-] twice ends the session.",
        _ => "",
    };
    say(&if options.emulate {
        format!("--emulate gives no privacy: {summary}.{escape}")
    } else {
        format!("not sealed: {summary} (see `lacuna doctor`).{escape}")
    });
    if options.hardware.input == Some(Input::Usb) {
        let helper = if options.hardware.vfio.is_empty() {
            ""
        } else {
            " (on an assigned controller, through the guest's lacuna-agent)"
        };
        let way = if peripherals.has_window {
            "Left Ctrl + Left Alt in the window"
        } else {
            "`lacuna switch`"
        };
        say(&format!(
            "{way} hands the USB keyboard and mouse to the session; Left Ctrl + Left Alt{helper}, or `lacuna switch`, gives them back"
        ));
    }
}
