//! What a guest boots from.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::{DataSize, paths};

/// With neither an image nor a kernel, it is the starter guest. Checkpoints hold it, so its fields keep their names.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BootConfig {
    #[serde(with = "paths")]
    pub image: Option<PathBuf>,
    #[serde(with = "paths")]
    pub allow_backing: Vec<PathBuf>,
    pub drives: DriveOptions,
    #[serde(with = "paths")]
    pub kernel: Option<PathBuf>,
    #[serde(with = "paths")]
    pub initrd: Option<PathBuf>,
    pub cmdline: Option<String>,
    /// `None` leaves the choice of firmware to the image.
    pub uses_uefi: Option<bool>,
    pub hardware: Hardware,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Hardware {
    /// Virtio for an image that is known to have its drivers, and otherwise standard
    #[default]
    Auto,
    /// The fastest
    Virtio,
    /// AHCI, e1000e, HD Audio, VGA and a USB tablet
    Standard,
}

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriveOptions {
    /// Attach this image as another disk; can be repeated
    #[arg(long, value_name = "IMAGE", allow_hyphen_values = true)]
    #[serde(with = "paths")]
    pub disk: Vec<PathBuf>,
    /// Attach this image as a CD-ROM; can be repeated
    #[arg(long, value_name = "ISO", allow_hyphen_values = true)]
    #[serde(with = "paths")]
    pub cdrom: Vec<PathBuf>,
    /// Grow the guest's first disk to this size, or give it an empty one if it has none
    #[arg(long, value_name = "SIZE")]
    pub disk_size: Option<DataSize>,
    /// Give this user data to the guest's cloud-init; a cloud image has no password without it
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    #[serde(with = "paths")]
    pub cloud_init: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BuiltinGuest {
    /// The starter guest: Debian's kernel and a busybox shell
    Minimal,
    /// A light desktop with Firefox ESR, a PDF viewer, an editor and a video player
    Desktop,
    /// The gateway of --net tor
    Tor,
    /// The agent and the PKCS#11 module, to install in your own image
    Agent,
    #[value(hide = true)]
    EmulatedHost,
}
