//! Plans for tables of configurations and facts.

use lacuna_protocol::saving::{CpuModel, SaveMoment};

use super::*;
use crate::config::{
    Audio, BootConfig, DataSize, Display, ExecConfig, GuestConfig, Level, Net, Role, Workload,
};
use crate::host::capacity::MemoryCapacity;
use crate::host::display::WindowSystem;
use crate::host::protection::{HostKernel, Safeguards};
use crate::host::sound::{CardDriver, CardRoute, SoundObstacle};

type Change = fn(&mut SessionConfig, &mut HostFacts);

const BIOS_DISK: ImageFacts = ImageFacts {
    size: 1 << 30,
    optical: false,
    boots_with_bios: true,
    boots_with_uefi: false,
    system: GuestSystem::Linux,
};
/// It stands for any device that an option adds.
const EXTRA: DeviceConfig =
    DeviceConfig::Sound { route: SoundRoute::Absent, streams: SoundStreams::Duplex };

fn capacity(mib: u64) -> MemoryCapacity {
    MemoryCapacity::new(&format!("MemTotal: {0} kB\nMemAvailable: {0} kB", mib << 10), "", |_| {
        u64::MAX
    })
}

fn image(name: &str) -> Workload {
    let boot = BootConfig { image: Some(name.into()), ..BootConfig::default() };
    Workload::Guest(GuestConfig { boot, ..GuestConfig::default() }.into())
}

/// Changes `lacuna run os.img --net none` on a large host that has the kernel modules, and no display.
fn plan_with(change: impl FnOnce(&mut SessionConfig, &mut HostFacts)) -> Result<Plan> {
    let mut config = SessionConfig { workload: image("os.img"), ..SessionConfig::default() };
    config.network.net = Net::None;
    let mut host = HostFacts {
        safeguards: Some(Safeguards {
            kernel: HostKernel::WithModule { can_swap: false },
            dumps_on_crash: false,
        }),
        capacity: capacity(30_000),
        cores: 16,
        drives: DriveFacts { count: 1, bootable: Some(BIOS_DISK), ..DriveFacts::default() },
        ..HostFacts::default()
    };
    change(&mut config, &mut host);
    plan(&config, &host)
}

fn with_display(_: &mut SessionConfig, host: &mut HostFacts) {
    host.window_system = Some(WindowSystem::X11);
    host.sound = Some(SoundPath::Desktop { server: None, obstacle: SoundObstacle::NotLoaded });
}

fn saved(keyboard: Option<&str>, sound: Option<SoundStreams>) -> CheckpointFacts {
    CheckpointFacts {
        kind: SystemKind::Desktop,
        is_primary: false,
        is_emulated: false,
        boot: BootConfig::default(),
        stamps: Vec::new(),
        memory_mib: 512,
        cpus: 3,
        keyboard: keyboard.map(Into::into),
        sound,
        was_behind_nat: false,
        devices: Vec::new(),
        boot_memory_mib: None,
        has_files_device: false,
        platform: Default::default(),
    }
}

#[test]
fn each_channel_in_use_gets_the_level_that_the_facts_allow() {
    let cases: [(Change, &str); 9] = [
        (|_, _| {}, "console exposed"),
        (with_display, "display, input, audio exposed"),
        (|config, _| config.network.net = Net::Nat, "console, network exposed"),
        (|config, _| config.network.net = Net::WireGuard("a".into()), "console exposed"),
        (|_, host| host.drives.cached_because = Some("a".into()), "disk, console exposed"),
        (|_, host| host.shares_keep_access_times = Some(true), "console, files exposed"),
        (|_, host| host.safeguards = None, "memory, disk, console exposed"),
        (
            |_, host| host.safeguards.as_mut().unwrap().dumps_on_crash = true,
            "console exposed; memory, disk scrubbed",
        ),
        (|config, _| config.role = Role::Survey, "console, display, input, clipboard exposed"),
    ];
    for (change, summary) in cases {
        assert_eq!(levels::summary(&plan_with(change).unwrap().levels), summary);
    }
}

#[test]
fn a_trace_exposes_every_channel_says_so_and_fails_any_requirement() {
    let plan = |trace| {
        let plan = plan_with(|config, _| {
            config.trace = trace;
            config.network.net = Net::WireGuard("a".into());
            config.tokens.token.push("key".into());
        });
        plan.unwrap()
    };
    let (traced, control) = (plan(true), plan(false));
    assert!(
        traced.levels.iter().all(|it| it.level == Level::Exposed && it.fix.contains("--trace"))
    );
    assert!(traced.warnings[0].contains("exposed") && control.warnings.is_empty());
    for channel in ["memory", "disk", "network", "token"] {
        let required = [format!("{channel}=scrubbed").parse().unwrap()];
        assert!(levels::enforce(&required, &traced.levels).is_err(), "{channel}");
        assert!(levels::enforce(&required, &control.levels).is_ok(), "{channel}");
    }
}

#[test]
fn a_guest_gets_what_it_needs_as_far_as_the_host_can_spare_it() {
    let cases: [(bool, Change, (u64, u8)); 8] = [
        (false, |_, _| {}, (2048, 2)),
        (true, |_, _| {}, (4096, 4)),
        (true, |config, _| config.emulate = true, (2048, 1)),
        (true, |config, _| config.workload = Workload::default(), (256, 1)),
        (true, |config, _| config.workload = Workload::Exec(ExecConfig::default()), (2048, 2)),
        (true, |_, host| (host.capacity, host.cores) = (capacity(3000), 4), (1500, 2)),
        (true, |_, host| (host.capacity, host.cores) = (capacity(400), 1), (256, 1)),
        (
            true,
            |config, _| (config.memory, config.cpus) = (Some(DataSize { mib: 99 }), Some(7)),
            (99, 7),
        ),
    ];
    for (has_display, change, expected) in cases {
        let plan = plan_with(|config, host| {
            host.window_system = has_display.then_some(WindowSystem::X11);
            change(config, host);
        });
        let size = plan.unwrap().machine.size;
        assert_eq!((size.memory.mib, size.cpus), expected);
    }
}

#[test]
fn the_devices_follow_the_options_the_host_and_the_checkpoint() {
    let screen = |is_shown| DeviceConfig::Screen { keyboard_layout: String::new(), is_shown };
    let sound = |route| DeviceConfig::Sound { route, streams: SoundStreams::Out };
    let template: Change = |config, host| {
        config.role = Role::Template { when: SaveMoment::Now, processor: CpuModel::Host };
        host.window_system = Some(WindowSystem::X11);
    };
    let through_module: Change = |config, host| {
        config.audio = Some(Audio::Out);
        host.sound = Some(SoundPath::Card(CardRoute {
            card: 0,
            driver: CardDriver::HdAudio,
            streams: SoundStreams::Out,
            is_reserved: true,
            takes_microphone: false,
        }));
    };
    let cases: [(Change, _, bool); 6] = [
        (|_, _| {}, vec![], false),
        (
            with_display,
            vec![screen(true), DeviceConfig::Touchpad, sound(SoundRoute::Desktop)],
            true,
        ),
        (through_module, vec![sound(SoundRoute::Module)], false),
        (template, vec![screen(false), DeviceConfig::Touchpad, sound(SoundRoute::Absent)], false),
        (
            |_, host| host.saved = Some(saved(Some(""), Some(SoundStreams::Out))),
            vec![screen(false), DeviceConfig::Touchpad, sound(SoundRoute::Absent)],
            false,
        ),
        (|config, _| config.devices.push(EXTRA), vec![EXTRA], false),
    ];
    for (change, devices, needs_desktop_process) in cases {
        let machine = plan_with(change).unwrap().machine;
        assert_eq!(
            (&machine.devices, machine.needs_desktop_process()),
            (&devices, needs_desktop_process)
        );
    }
}

#[test]
fn a_checkpoint_brings_its_optional_devices_and_takes_no_others() {
    let guest = GuestConfig { is_desktop: true, ..GuestConfig::default() };
    let plain =
        SessionConfig { workload: Workload::Guest(guest.into()), ..SessionConfig::default() };
    let extended = SessionConfig { devices: vec![EXTRA], ..plain.clone() };
    let without = saved(None, None);
    let with = CheckpointFacts { devices: vec![EXTRA], ..without.clone() };
    assert_eq!(with.apply(plain.clone()).devices, [EXTRA]);
    assert!(with.check_fit(&plain).is_ok() && without.check_fit(&extended).is_err());
    let replaces_boot =
        [&plain, &extended].map(|config| with.check_replaces_boot(config, false, None).is_ok());
    assert_eq!(replaces_boot, [false, true]);
}

#[test]
fn firmware_follows_the_image_and_a_document_is_sent_to_open() {
    let firmware = |name, bootable| {
        let plan = plan_with(|config, host| {
            (config.workload, host.drives.bootable) = (image(name), bootable)
        });
        plan.map(|plan| (plan.machine.uses_uefi, plan.unbootable.unwrap_or_default())).unwrap()
    };
    let both = ImageFacts { boots_with_uefi: true, ..BIOS_DISK };
    assert_eq!(firmware("a", Some(both)), (Some(false), String::new()));
    assert_eq!(firmware("a", Some(ImageFacts { boots_with_bios: false, ..both })).0, Some(true));
    assert!(firmware("a.img", None).1.contains("--firmware"));
    assert!(firmware("letter.pdf", None).1.contains("`lacuna open`"));
}

#[test]
fn hardware_follows_the_system_and_only_windows_learns_the_local_time() {
    use crate::config::Hardware::{Auto, Standard, Virtio};
    use GuestSystem::{Linux, Tails, Unknown, Windows};
    let cases = [
        (Linux, Auto, Net::None, (false, false, 0)),
        (Linux, Standard, Net::None, (true, false, 0)),
        (Unknown, Auto, Net::None, (true, false, 0)),
        (Unknown, Virtio, Net::None, (false, false, 0)),
        (Tails, Auto, Net::None, (false, true, 0)),
        (Windows, Auto, Net::None, (true, false, 3600)),
        (Windows, Auto, Net::Tor, (true, false, 0)),
    ];
    for (system, hardware, net, expected) in cases {
        let plan = plan_with(|config, host| {
            let boot = BootConfig { image: Some("a".into()), hardware, ..BootConfig::default() };
            config.workload =
                Workload::Guest(GuestConfig { boot, ..GuestConfig::default() }.into());
            (config.network.net, host.utc_offset_seconds) = (net, 3600);
            host.drives.bootable = Some(ImageFacts { system, ..BIOS_DISK });
        });
        let it = plan.unwrap().machine.platform;
        assert_eq!((it.is_standard, it.has_stick, it.rtc_offset_seconds), expected, "{system:?}");
    }
}

#[test]
fn what_this_host_or_the_checkpoint_cannot_give_is_refused() {
    let cases: [(Change, &str); 4] = [
        (|config, _| config.display = Some(Display::Window), "needs a desktop"),
        (|_, host| host.is_from_launcher = true, "needs a terminal"),
        (|config, _| config.memory = Some(DataSize { mib: 40_000 }), "more than this host has"),
        (
            |config, host| (config.audio, host.saved) = (Some(Audio::Out), Some(saved(None, None))),
            "another sound card",
        ),
    ];
    for (change, cause) in cases {
        let refusal = plan_with(change).err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn windows_gets_a_tpm_or_the_name_of_its_package() {
    for has_libtpms in [false, true] {
        let plan = plan_with(|config, host| {
            let boot = BootConfig { image: Some("a".into()), ..BootConfig::default() };
            config.workload =
                Workload::Guest(GuestConfig { boot, ..GuestConfig::default() }.into());
            host.has_libtpms = has_libtpms;
            assert_eq!(may_have_tpm(config, host), has_libtpms);
            host.drives.bootable = Some(ImageFacts { system: GuestSystem::Windows, ..BIOS_DISK });
        })
        .unwrap();
        assert_eq!(plan.machine.platform.has_tpm, has_libtpms);
        assert_eq!(plan.warnings.concat().contains("libtpms"), !has_libtpms);
    }
}
