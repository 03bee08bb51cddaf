//! The messages between the warden and the monitor. None carries session data.
//!
//! The warden sends [`Order::Adopt`], then [`Order::OpenImage`] if there is an image, then
//! [`Order::Start`]. It ends the session by closing its end, which its death does too.

mod link;

pub use link::{Descriptor, Link};
use serde::{Deserialize, Serialize};

/// The warden passes it as the monitor's only argument, so that two versions never talk.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub type WardenLink = Link<Order, Report>;
pub type MonitorLink = Link<Report, Order>;

/// From the warden to the monitor.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Move into this private memory.
    Adopt {
        memory: Descriptor,
        provider: Provider,
    },
    /// Answered by [`Report::ImageOpened`] or [`Report::BadImage`].
    OpenImage(Descriptor),
    /// The answer to [`Report::NeedBacking`].
    Backing(Descriptor),
    Start(Machine),
}

#[derive(Serialize, Deserialize)]
pub enum Provider {
    Memfd { pinning: Option<Pinning>, secret_memory: bool },
    Module,
}

#[derive(Serialize, Deserialize)]
pub struct Pinning {
    pub device: Descriptor,
    pub keeper: Descriptor,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub kvm: Descriptor,
    pub memory_bytes: u64,
    pub cpus: u8,
    pub boot: Boot,
    /// Present when the image is a disk, and not a CD-ROM.
    pub scratch: Option<Scratch>,
    pub console_input: Descriptor,
    pub console_output: Descriptor,
}

#[derive(Serialize, Deserialize)]
pub enum Boot {
    Kernel {
        kernel: Descriptor,
        initrd: Option<Descriptor>,
        cmdline: String,
    },
    Bios(Descriptor),
    /// The firmware's files, lowest address first.
    Uefi(Vec<Descriptor>),
}

#[derive(Serialize, Deserialize)]
pub struct Scratch {
    pub file: Descriptor,
    pub capacity: u64,
    /// How much memory the map of its blocks may take.
    pub map_bytes: u64,
}

/// From the monitor to the warden.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The file opened last names this backing file.
    NeedBacking(Vec<u8>),
    ImageOpened(ImageFacts),
    /// `layer` counts the files of the chain from 0, the image itself.
    BadImage {
        layer: usize,
        cause: String,
    },
    /// Something that the user should know; the session goes on.
    Notice(String),
    /// The last message, sent before the monitor's wipe.
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageFacts {
    pub optical: bool,
    pub boots_with_bios: bool,
    pub boots_with_uefi: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    PoweredOff,
    /// The user pressed the escape keys, or the warden closed the link.
    Stopped,
    Signal(u8),
    Failed(String),
}
