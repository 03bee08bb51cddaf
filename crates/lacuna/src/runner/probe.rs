//! Really takes each protection and opens each file that a session needs, so that its plan rests on what works.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use lacuna_protocol::SandboxNeeds;

use super::drives::SessionDrives;
use super::origin::SavedOrigin;
use crate::config::{Channel, Net, Role, SessionConfig};
use crate::host::capacity::MemoryCapacity;
use crate::host::display::WindowSystem;
use crate::host::hardware::HostDevices;
use crate::host::input::InputFacts;
use crate::host::keyboard::KeyboardLayout;
use crate::host::kms::GraphicsCards;
use crate::host::network::HostNetwork;
use crate::host::protection::Protection;
use crate::host::region;
use crate::host::share::SharedFolders;
use crate::host::sound::{CardLease, SoundPath};
use crate::host::verified::{self, Standing, Verifications};
use crate::host::{driver_of, firmware, kvm, modules, vfio};
use crate::plan::{
    HostFacts, MachinePlan, MachineSize, Peripherals, Plan, levels, may_have_tpm, plan,
};
use crate::process::MonitorProcess;
use crate::ui::queue;

/// What a session holds of the host. The fields are dropped in this order.
pub struct Resources {
    pub network: Option<HostNetwork>,
    pub drives: SessionDrives,
    /// Dropping it wipes the session, which must be done before what follows is given up.
    pub monitor: MonitorProcess,
    sound_card: Option<CardLease>,
    _shared: Option<SharedFolders>,
    pub hardware: HostDevices,
    /// With `--display direct`.
    pub cards: Option<GraphicsCards>,
    pub protection: Option<Rc<Protection>>,
    pub origin: Option<SavedOrigin>,
}

impl Resources {
    /// For the session in the emulated host, whose other resources stay on the real host.
    pub fn in_emulated_host(
        config: &SessionConfig,
        plan: &MachinePlan,
        origin: Option<SavedOrigin>,
    ) -> Result<Self> {
        let (saving, tpm) = (config.role.is_public(), plan.platform.has_tpm);
        let needs = SandboxNeeds { saving, tpm, ..SandboxNeeds::default() };
        let monitor = MonitorProcess::start(None, needs, None)?;
        let mut drives = SessionDrives::open(config, &monitor)?;
        origin.iter().try_for_each(|origin| drives.add_layers(origin))?;
        let hardware = HostDevices::default();
        Ok(Self {
            network: None,
            drives,
            monitor,
            sound_card: None,
            _shared: None,
            hardware,
            cards: None,
            protection: None,
            origin,
        })
    }
}

/// The facts that are known before anything is taken. They are enough for [`Peripherals::choose`].
pub fn first_facts(origin: Option<&SavedOrigin>) -> HostFacts {
    HostFacts {
        window_system: WindowSystem::of_host(),
        is_from_launcher: queue::is_in_window(),
        saved: origin.map(|origin| origin.facts().clone()),
        has_libtpms: firmware::has_libtpms(),
        ..HostFacts::default()
    }
}

/// It opens neither a window nor a token's key. After an error, its variables are dropped in the order of
/// [`Resources`].
pub fn probe(
    config: &SessionConfig,
    origin: Option<SavedOrigin>,
) -> Result<(HostFacts, Resources)> {
    origin.iter().try_for_each(|origin| origin.check_network(&config.network.net))?;
    let mut facts = first_facts(origin.as_ref());
    let peripherals = Peripherals::choose(config, &facts)?;

    let protection = protect(config)?;
    facts.safeguards = protection.as_ref().map(Protection::safeguards);
    let refusal = protection.as_ref().and_then(Protection::stock).map(|stock| &stock.refusal);
    facts.module_failure = refusal.filter(|it| modules::is_unexpected(it)).map(modules::explain);
    // The protection may have moved this process to a cgroup with other limits.
    facts.capacity = MemoryCapacity::of_host();
    facts.cores = std::thread::available_parallelism().map_or(1, usize::from);
    let size = MachineSize::choose(config, &facts, peripherals.has_screen)?;

    let hardware = HostDevices::find(&config.hardware, protection.as_ref())?;
    facts.hardware = hardware.facts.clone();
    let is_direct = config.is_direct() && peripherals.has_window;
    let mut cards = is_direct.then(|| GraphicsCards::find(protection.as_ref())).transpose()?;
    facts.direct = cards.as_ref().map(|cards| cards.facts.clone());
    if peripherals.has_window && !config.role.is_public() {
        facts.input = InputFacts::of_host(protection.as_ref());
    }
    let shared = SharedFolders::of(config)?;
    facts.shares_keep_access_times = shared.as_ref().map(SharedFolders::keeps_access_times);
    let monitor = start_monitor(config, &facts, size, protection.as_ref(), shared.as_ref())?;

    let mut drives = SessionDrives::open(config, &monitor)?;
    // With --emulate, the session in the emulated host opens them.
    origin.iter().filter(|_| !config.emulate).try_for_each(|origin| drives.add_layers(origin))?;
    facts.drives = drives.facts();
    let network = match config.network.net {
        // Its level does not depend on the host.
        Net::Nat if config.role.is_survey() => None,
        _ => HostNetwork::open(&config.network, protection.as_ref(), |file| {
            monitor.open_tunnel(file)
        })?,
    };
    if let Some(HostNetwork::Bridge(bridge)) = &network {
        facts.bridge = Some(bridge.card.clone());
    }
    facts.sound = peripherals.sound.map(|streams| SoundPath::find(protection.as_ref(), streams));
    facts.verifications = verifications(&facts, cards.as_ref());
    if let Some(cards) = &mut cards {
        let has_passed =
            facts.verifications.of(Channel::Display).standing == Some(Standing::Passed);
        cards.facts.driver.keeps_to_first_choice = has_passed || verified::is_under_test();
    }
    if peripherals.has_screen {
        facts.keyboard_layout = match config.is_desktop_guest() && config.network.net != Net::Tor {
            true => region::with_keyboard_layout(),
            false => KeyboardLayout::of_host().file(),
        };
    }
    facts.utc_offset_seconds = region::utc_offset_seconds();
    let protection = protection.map(Rc::new);
    Ok((
        facts,
        Resources {
            network,
            drives,
            monitor,
            sound_card: None,
            _shared: shared,
            hardware,
            cards,
            protection,
            origin,
        },
    ))
}

fn verifications(facts: &HostFacts, cards: Option<&GraphicsCards>) -> Verifications {
    let sound_card = facts.sound.as_ref().and_then(SoundPath::card).and_then(|card| {
        let device = PathBuf::from(format!("/sys/class/sound/card{card}/device"));
        Some(verified::describe_driver(&driver_of(&device)?, &device))
    });
    Verifications::of_host([
        (Channel::Memory, kvm::driver().map(String::from)),
        (Channel::Disk, None),
        (Channel::Token, None),
        (Channel::Display, cards.map(|cards| cards.model.clone())),
        (Channel::Input, None),
        (Channel::Audio, sound_card),
    ])
}

/// Plans a session that is to run. Taking a sound card interrupts the host's sound, so that waits until the plan has
/// met `--require`, and the plan is then made again from what was really taken.
pub fn plan_to_run(
    config: &SessionConfig,
    mut facts: HostFacts,
    resources: &mut Resources,
) -> Result<Plan> {
    let first = plan(config, &facts)?;
    let can_start =
        first.unbootable.is_none() && levels::enforce(config.requirements(), &first.levels).is_ok();
    let Some(path) = facts.sound.as_mut().filter(|_| can_start) else { return Ok(first) };
    resources.sound_card = path.take(resources.protection.as_deref());
    plan(config, &facts)
}

fn protect(config: &SessionConfig) -> Result<Option<Protection>> {
    let protection = match config.role {
        Role::Template { .. } => None,
        _ if config.emulate => None,
        Role::Primary { .. } => Protection::for_primary(),
        Role::Private | Role::Child { .. } | Role::Gateway { .. } | Role::Survey => {
            Some(Protection::take(config.keep_in_ram))
        }
    };
    let stays_in_ram = protection.as_ref().is_some_and(|it| it.safeguards().stays_in_ram());
    // A primary's --keep-in-ram holds only for its children.
    ensure!(
        !config.keep_in_ram || config.role.is_public() || stays_in_ram,
        "not started: --keep-in-ram needs the kernel modules, /dev/udmabuf or a systemd user session, and cannot go with --emulate; see `lacuna doctor --verbose`"
    );
    Ok(protection)
}

fn start_monitor(
    config: &SessionConfig,
    facts: &HostFacts,
    size: MachineSize,
    protection: Option<&Protection>,
    shared: Option<&SharedFolders>,
) -> Result<MonitorProcess> {
    if config.role.is_survey() {
        // It only reads images.
        return MonitorProcess::start(None, SandboxNeeds::default(), None);
    }
    let needs = SandboxNeeds {
        nat: config.network.net == Net::Nat,
        usb: facts.hardware.usb.is_some(),
        vfio: !config.hardware.vfio.is_empty(),
        files: shared.is_some(),
        tokens: config.has_tokens(),
        tpm: !config.emulate && may_have_tpm(config, facts),
        saving: config.role.is_public() && !config.emulate,
    };
    // The monitor inherits both of these settings.
    if size.can_swap {
        facts.capacity.counting_swap().declare_to_oom_killer(size.memory);
    }
    if needs.vfio {
        vfio::allow_locking(size.memory)?;
    }
    MonitorProcess::start(protection, needs, shared.map(SharedFolders::for_monitor).transpose()?)
}
