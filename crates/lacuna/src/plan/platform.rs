//! Chooses between virtio and standard hardware.

use lacuna_protocol::{GuestSystem, Platform};

use super::HostFacts;
use crate::config::{Hardware, Net, SessionConfig};

pub fn choose(config: &SessionConfig, host: &HostFacts) -> Platform {
    if let Some(saved) = &host.saved {
        return saved.platform;
    }
    let Some(guest) = config.guest() else { return Platform::default() };
    let boots_image =
        guest.boot.image.is_some() && guest.boot.kernel.is_none() && !guest.is_desktop;
    let system = match host.drives.bootable {
        _ if !boots_image => GuestSystem::Linux,
        image => image.map_or(GuestSystem::Unknown, |it| it.system),
    };
    let is_for_windows = system == GuestSystem::Windows;
    let tells_zone = is_for_windows && config.network.net != Net::Tor;
    Platform {
        is_standard: match guest.boot.hardware {
            Hardware::Auto => !matches!(system, GuestSystem::Linux | GuestSystem::Tails),
            chosen => chosen == Hardware::Standard,
        },
        has_stick: system == GuestSystem::Tails,
        is_for_windows,
        rtc_offset_seconds: if tells_zone { host.utc_offset_seconds } else { 0 },
    }
}
