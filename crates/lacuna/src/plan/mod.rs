//! Decides what a session gets, and what the host keeps of it. These are pure functions of the session's
//! configuration and the host's facts.

mod checkpoint_facts;
mod host_facts;
pub mod levels;
mod machine_size;
mod peripherals;
mod platform;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use lacuna_protocol::hardware::InputSealing;
use lacuna_protocol::{
    DeviceConfig, GuestSystem, ImageFacts, Platform, SoundRoute, SoundStreams, packages,
};
use serde::{Deserialize, Serialize};

pub use self::checkpoint_facts::{CheckpointFacts, SystemKind};
pub use self::host_facts::{DriveFacts, HostFacts};
use self::levels::ChannelLevel;
pub use self::machine_size::MachineSize;
pub use self::peripherals::{Console, Peripherals};
pub use self::platform::may_have_tpm;
use crate::config::SessionConfig;
use crate::host::image::is_named_as_disk_image;
use crate::host::sound::SoundPath;

pub struct Plan {
    pub machine: MachinePlan,
    /// One for each channel in use.
    pub levels: Vec<ChannelLevel>,
    pub warnings: Vec<String>,
    /// What to tell the user, if no firmware can boot the image. `lacuna doctor` still reports on such an image.
    pub unbootable: Option<String>,
}

/// All that a runner needs to build the machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct MachinePlan {
    pub size: MachineSize,
    pub peripherals: Peripherals,
    pub platform: Platform,
    pub devices: Vec<DeviceConfig>,
    /// The desktop guest is saved with a virtio-fs device, so that each session can choose what it shares.
    pub has_files_device: bool,
    /// `None` unless keys and the pointer come through `lacuna_input`.
    pub input_sealing: Option<InputSealing>,
    /// `None` without firmware.
    pub uses_uefi: Option<bool>,
    /// How long the guest may leave its screen blank, or else its serial port unused, before the user is told what to try.
    pub console_patience: Option<Duration>,
}

impl MachinePlan {
    /// What the desktop process plays and records.
    pub fn desktop_sound(&self) -> Option<SoundStreams> {
        self.devices.iter().find_map(|device| match device {
            DeviceConfig::Sound { route: SoundRoute::Desktop, streams } => Some(*streams),
            _ => None,
        })
    }

    /// `None` without a screen.
    pub fn keyboard_layout(&self) -> Option<String> {
        self.devices.iter().find_map(|device| match device {
            DeviceConfig::Screen { keyboard_layout, .. } => Some(keyboard_layout.clone()),
            _ => None,
        })
    }

    pub fn needs_desktop_process(&self) -> bool {
        self.peripherals.has_window || self.desktop_sound().is_some()
    }
}

pub fn plan(config: &SessionConfig, host: &HostFacts) -> Result<Plan> {
    let peripherals = Peripherals::choose(config, host)?;
    let platform = platform::choose(config, host)?;
    let firmware = choose_firmware(config, host);
    // Only a system of the user's own can ignore its serial port or its screen.
    let may_stay_silent = config.boot_file().is_some()
        && host.saved.is_none()
        && !config.role.is_template()
        && !config.role.is_gateway();
    let levels = levels::assess(config, host, peripherals);
    let machine = MachinePlan {
        size: MachineSize::choose(config, host, peripherals.has_screen)?,
        peripherals,
        platform,
        devices: devices(config, host, peripherals, platform),
        has_files_device: match &host.saved {
            Some(facts) => facts.has_files_device,
            None => config.role.is_template() && config.is_desktop_guest(),
        },
        input_sealing: levels::input_sealing(config, host, peripherals, &levels)?,
        uses_uefi: firmware.clone().unwrap_or_default(),
        console_patience: may_stay_silent
            .then(|| Duration::from_secs(if config.emulate { 180 } else { 20 })),
    };
    Ok(Plan {
        machine,
        levels,
        warnings: warnings(config, host, platform),
        unbootable: firmware.err(),
    })
}

fn devices(
    config: &SessionConfig,
    host: &HostFacts,
    peripherals: Peripherals,
    platform: Platform,
) -> Vec<DeviceConfig> {
    let screen = peripherals.has_screen.then(|| DeviceConfig::Screen {
        keyboard_layout: host.keyboard_layout.clone(),
        is_shown: peripherals.has_window,
    });
    let route = match host.sound {
        None => SoundRoute::Absent,
        Some(SoundPath::Card(_)) => SoundRoute::Module,
        Some(SoundPath::Desktop { .. }) => SoundRoute::Desktop,
    };
    let sound = peripherals.card.map(|streams| DeviceConfig::Sound { route, streams });
    let touchpad =
        (peripherals.has_screen && !platform.is_standard).then_some(DeviceConfig::Touchpad);
    screen.into_iter().chain(touchpad).chain(sound).chain(config.devices.iter().cloned()).collect()
}

/// Returns whether it is UEFI, or `None` if a kernel starts directly.
fn choose_firmware(config: &SessionConfig, host: &HostFacts) -> Result<Option<bool>, String> {
    let boot = config.guest().map(|guest| &guest.boot).filter(|boot| boot.kernel.is_none());
    let Some((boot, image)) = boot.and_then(|boot| Some((boot, boot.image.as_ref()?))) else {
        return Ok(None);
    };
    // Where both can boot, SeaBIOS is the quicker. Windows 11 refuses it.
    let needs_uefi = |it: ImageFacts| {
        !it.boots_with_bios || it.boots_with_uefi && it.system == GuestSystem::Windows
    };
    let uses_uefi = boot.uses_uefi.or(host.drives.bootable.map(needs_uefi));
    let shown = image.display();
    match uses_uefi {
        Some(_) => Ok(uses_uefi),
        None if is_named_as_disk_image(image) => Err(format!(
            "{shown}: the image is not bootable: it has neither boot code nor an EFI loader; attach it to another system with --disk or --cdrom, start it with --kernel, or insist with --firmware bios or uefi"
        )),
        None => Err(format!(
            "{shown} is not bootable; if it is a document, use `lacuna open` in the place of `lacuna run`, and if it is a disk, attach it to another system with --disk"
        )),
    }
}

fn warnings(config: &SessionConfig, host: &HostFacts, platform: Platform) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(cause) = &host.module_failure {
        warnings.push(format!("going on without the kernel modules: {cause}"));
    }
    for of_image in host.drives.backing_files.chunk_by(|first, second| first.0 == second.0) {
        let names = Vec::from_iter(of_image.iter().map(|(_, file)| file.display().to_string()));
        let plural = if names.len() > 1 { "s" } else { "" };
        warnings.push(format!(
            "{} also reads its backing file{plural} {}",
            of_image[0].0,
            names.join(", ")
        ));
    }
    for path in &host.drives.losing_access_time {
        let path = path.display();
        warnings.push(format!(
            "{path} is another user's, so its access time may show that it was used"
        ));
    }
    if config.is_starter_guest() && host.drives.bootable.is_some() && host.saved.is_none() {
        warnings.push("this is the starter guest, with your drives attached; to boot one, name it without --disk or --cdrom".into());
    }
    if platform.is_for_windows && platform.is_standard && !host.has_libtpms {
        let advice = packages::advice(&[packages::LIBTPMS]);
        warnings.push(format!("this guest has no TPM, which Windows 11 demands; {advice}"));
    }
    warnings.extend(host.sound.as_ref().and_then(levels::sound_warning).map(String::from));
    if config.trace {
        warnings.push(
            "--trace prints what the guest does on standard error, so this session is exposed"
                .into(),
        );
    }
    warnings
}
