//! The optional devices of a machine.

use serde::{Deserialize, Serialize};

/// The library that runs a TPM's commands.
pub const LIBTPMS: &str = "libtpms.so.0";

/// An optional device, as plain data. It goes unchanged from the session's plan to the monitor, which builds the
/// device in its `devices.rs`. Checkpoints hold it by name, so variants and fields are never renamed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceConfig {
    /// A GPU, a keyboard and a tablet.
    Screen {
        /// The host's, for a guest that asks: lines as in /etc/default/keyboard. The desktop guest's also have the
        /// language and the time zone.
        keyboard_layout: String,
        /// A checkpoint's guest keeps its screen, even if nobody sees it.
        is_shown: bool,
    },
    Sound {
        route: SoundRoute,
        streams: SoundStreams,
    },
    /// It follows a [`DeviceConfig::Screen`].
    Touchpad,
}

/// How a sound card's samples reach the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SoundRoute {
    Desktop,
    /// The warden has attached a card to the kernel module's session.
    Module,
    /// The card leads nowhere.
    Absent,
}

/// Version 1 checkpoints hold it, so the order of its variants is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SoundStreams {
    Out,
    Duplex,
}

/// What kind of PC a guest gets. Checkpoints hold it by name, and those without it have the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    /// AHCI, e1000e, HD Audio, VGA and a USB tablet take the places of virtio's devices.
    pub is_standard: bool,
    pub has_tpm: bool,
    /// The first disk is a USB stick.
    pub has_stick: bool,
    /// The guest gets Hyper-V's enlightenments.
    pub is_for_windows: bool,
    /// How far the RTC is ahead of UTC.
    pub rtc_offset_seconds: i32,
}

/// What an image seems to hold. Of a disk's partitions, the last in this order counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GuestSystem {
    #[default]
    Unknown,
    /// It has virtio's drivers.
    Linux,
    Windows,
    /// A Linux that starts only from a removable disk.
    Tails,
}
