//! Opens what a session needs, and refuses what cannot work, before any window opens.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, ensure};
use lacuna_erase::module::ModuleRefusal;
use lacuna_protocol::agent_service::AgentConfig;
use lacuna_protocol::network::NetworkConfig;
use lacuna_protocol::saving::Layer;
use lacuna_protocol::{Descriptor, Needs};
use nix::sys::signal::{SigSet, Signal};

use super::System;
use super::drives::Drives;
use crate::cli::checkpoint::Layers;
use crate::cli::options::{Role, SessionOptions};
use crate::config::size::Size;
use crate::host::capacity::Capacity;
use crate::host::display::WindowSystem;
use crate::host::hardware::Hardware;
use crate::host::image::Chain;
use crate::host::modules;
use crate::host::network::{Net, NetlinkWatcher, Plan};
use crate::host::protection::Protection;
use crate::host::scratch::Scratch;
use crate::host::share::Shared;
use crate::host::sound::Route;
use crate::plan::levels::{self, Conditions, Finding, Window};
use crate::plan::peripherals::{Console, Peripherals};
use crate::session::guest_tasks::GuestTasks;
use crate::session::registry::Details;
use crate::session::tokens;
use crate::session::warden::Warden;
use crate::ui::message::say;

pub struct Prepared<'a> {
    pub system: System<'a>,
    pub peripherals: Peripherals,
    pub details: Details,
    pub capacity: Capacity,
    pub findings: Vec<Finding>,
    pub network: Option<NetworkConfig>,
    pub netlink_watcher: Option<NetlinkWatcher>,
    pub scratch: Option<Scratch>,
    pub route: Option<Route>,
    pub saver: Option<Descriptor>,
    pub agent_config: AgentConfig,
    pub guest_tasks: GuestTasks,
    pub layers: Vec<Vec<Layer>>,
    pub drives: Drives,
    /// It is dropped, and so wipes, before what follows.
    pub warden: Warden,
    pub _shared: Option<Shared>,
    pub hardware: Hardware,
    pub protection: Option<Rc<Protection>>,
}

pub fn scratch_folder(options: &SessionOptions) -> Option<&Path> {
    let emulated = options.in_emulated_host.then_some(Path::new(lacuna_emulator::SCRATCH));
    emulated.or(options.scratch.as_deref())
}

fn check_options(options: &SessionOptions) -> Result<()> {
    options.origin.iter().try_for_each(|origin| origin.check_network(&options.network.net))?;
    ensure!(
        !options.emulate || options.hardware.is_empty(),
        "--usb, --vfio and --input usb cannot go with --emulate: the emulated host has none of this host's devices"
    );
    ensure!(
        !(options.role.is_public() && options.has_tokens()),
        "--token is for private sessions, and cannot go with a primary or the making of a checkpoint; `run --from` takes it"
    );
    Ok(())
}

fn settle_size(
    system: System,
    protection: Option<&Protection>,
    has_screen: bool,
) -> Result<(Details, Capacity)> {
    let in_ram = Capacity::of_host();
    // VFIO pins all of the guest's RAM.
    let can_swap = system.options().hardware.vfio.is_empty()
        && protection.is_some_and(|it| it.safeguards.swaps_encrypted());
    let capacity = if can_swap { in_ram.counting_swap() } else { in_ram };
    let details = system.settle(in_ram, has_screen)?;
    let memory = Size { mib: details.memory_mib };
    capacity.check(memory)?;
    if can_swap {
        capacity.declare_to_oom_killer(memory);
    }
    Ok((details, capacity))
}

impl<'a> Prepared<'a> {
    pub fn new(system: System<'a>) -> Result<Self> {
        let options = system.options();
        let (origin, is_public) = (options.origin.as_ref(), options.role.is_public());
        let emulating = options.starts_emulator();
        check_options(options)?;
        let peripherals = Peripherals::choose(system)?;
        let Peripherals { has_window, console, sound, has_screen, .. } = peripherals;
        if has_window || system.runs_program() {
            // After Ctrl-Z the window would still close, with nobody awake to end the session, and a program
            // would go on taking the terminal's keys.
            SigSet::from(Signal::SIGTSTP).thread_block()?;
        }
        let protection = protect(options)?;
        let (details, capacity) = settle_size(system, protection.as_ref(), has_screen)?;
        let hardware = Hardware::plan(&options.hardware, protection.as_ref())?;
        let uses_vfio = !options.hardware.vfio.is_empty();
        if uses_vfio {
            crate::host::vfio::allow_locking(Size { mib: details.memory_mib })?;
        }

        let shared = if options.in_emulated_host { None } else { system.share()? };
        let share = shared.as_ref().map(Shared::order).transpose()?;
        let needs = Needs {
            nat: options.network.net == Net::Nat && !options.in_emulated_host,
            usb: hardware.route().is_some(),
            vfio: uses_vfio,
            files: share.is_some(),
            tokens: options.has_tokens(),
            saving: is_public && !emulating,
        };
        let warden = Warden::start(protection.as_ref(), needs, share)?;
        let drives =
            system.guest().map(|it| Drives::open(it, &warden)).transpose()?.unwrap_or_default();
        ensure!(
            !(is_public || emulating) || !drives.has_block_device(),
            "a primary, a checkpoint and --emulate cannot use a block device; copy it to a file"
        );
        let layers = origin.filter(|_| !emulating).map(|origin| origin.layers(&drives.stamps()));
        let Layers { of_disks: layers, cached_because } = layers.transpose()?.unwrap_or_default();
        let (mut guest_tasks, mut agent_config) = super::agent_config::receive(system, has_window)?;
        let saver = is_public.then(|| guest_tasks.add_saver()).transpose()?;
        let plan = match options.in_emulated_host {
            true => None,
            false => {
                Plan::make(&options.network, protection.as_ref(), |it| warden.open_tunnel(it))?
            }
        };

        let route = sound.map(|streams| Route::take(protection.as_ref(), streams));
        let findings = levels::assess(&Conditions {
            safeguards: protection.as_ref().map(|protection| protection.safeguards),
            disk: (!drives.is_empty() || system.host().is_some())
                .then(|| drives.chains.iter().find_map(Chain::cached_because).or(cached_because)),
            has_console: console != Console::None || system.runs_program(),
            has_clipboard: false,
            files: shared.as_ref().map(Shared::keeps_access_times),
            window: has_window.then(|| Window { system: WindowSystem::of_host(), renderer: None }),
            sound: route.as_ref(),
            wire: plan.as_ref().map(Plan::wire),
            hardware: Some(&hardware),
            has_token: needs.tokens,
        });
        levels::enforce(if is_public { &[] } else { &options.require }, &findings)?;
        // No key is opened in memory that --require rules out.
        if needs.tokens {
            agent_config.tokens =
                Some(tokens::open(system, &warden, has_window, agent_config.has_terminal)?);
        }
        let is_writable = drives.disks() > 0 || system.host().is_some();
        let scratch = (is_writable || options.scratch.is_some())
            .then(|| Scratch::create(scratch_folder(options)))
            .transpose()?;
        super::agent_config::check_room(
            system,
            &guest_tasks,
            Size { mib: details.memory_mib },
            scratch.as_ref(),
        )?;
        let (network, netlink_watcher) = plan.map(Plan::carry_out).transpose()?.unzip();
        agent_config.cable = origin.map(|origin| origin.cable(network.as_ref()));
        Ok(Self {
            system,
            peripherals,
            details,
            capacity,
            findings,
            network,
            netlink_watcher: netlink_watcher.flatten(),
            scratch,
            route,
            saver,
            agent_config,
            guest_tasks,
            layers,
            drives,
            warden,
            _shared: shared,
            hardware,
            protection: protection.map(Rc::new),
        })
    }
}

fn protect(options: &SessionOptions) -> Result<Option<Protection>> {
    match options.role {
        Role::Primary if !options.emulate => return Ok(Protection::for_primary()),
        Role::Primary | Role::Template { .. } => return Ok(None),
        Role::Private | Role::Child { .. } => {}
    }
    let protection = (!options.emulate).then(|| Protection::take(options.keep_in_ram));
    match protection.as_ref().map(|protection| &protection.module) {
        None | Some(Ok(_) | Err(ModuleRefusal::NotLoaded)) => {}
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
