//! Chooses between virtio and standard hardware.

use anyhow::{Result, ensure};
use lacuna_protocol::packages::{LIBTPMS, advice};
use lacuna_protocol::{GuestSystem, Platform};

use super::HostFacts;
use crate::config::{Hardware, Net, SessionConfig};

pub fn choose(config: &SessionConfig, host: &HostFacts) -> Result<Platform> {
    let platform = with_system(config, host, host.drives.bootable.map(|it| it.system));
    ensure!(
        host.has_libtpms || !platform.has_tpm,
        "the checkpoint's guest has a TPM, which needs libtpms; {}",
        advice(&[LIBTPMS])
    );
    Ok(platform)
}

/// The monitor loads libtpms before it reads the image.
pub fn may_have_tpm(config: &SessionConfig, host: &HostFacts) -> bool {
    host.has_libtpms && with_system(config, host, None).has_tpm
}

fn with_system(config: &SessionConfig, host: &HostFacts, found: Option<GuestSystem>) -> Platform {
    if let Some(saved) = &host.saved {
        return saved.platform;
    }
    let Some(guest) = config.guest() else { return Platform::default() };
    let boots_image =
        guest.boot.image.is_some() && guest.boot.kernel.is_none() && !guest.is_desktop;
    let system = if boots_image { found.unwrap_or_default() } else { GuestSystem::Linux };
    let is_for_windows = system == GuestSystem::Windows;
    let tells_zone = is_for_windows && config.network.net != Net::Tor;
    let is_standard = match guest.boot.hardware {
        Hardware::Auto => !matches!(system, GuestSystem::Linux | GuestSystem::Tails),
        chosen => chosen == Hardware::Standard,
    };
    Platform {
        is_standard,
        has_tpm: is_standard && host.has_libtpms,
        has_stick: system == GuestSystem::Tails,
        is_for_windows,
        rtc_offset_seconds: if tells_zone { host.utc_offset_seconds } else { 0 },
    }
}
