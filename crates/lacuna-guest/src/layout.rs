//! Where the host and the agent find what the other has prepared.

/// The initial RAM disk's only folder. It has [`AGENT`], the PKCS#11 module, the kernel's modules, and for each
/// [`DriverGroup`] a list of its modules in the order of their loading.
pub const KIT: &str = "lacuna";
pub const AGENT: &str = "lacuna-agent";
/// In the home folder, for files from the host.
pub const IMPORTS: &str = "Imported";
/// In the home folder, for files to the host.
pub const EXPORTS: &str = "Host";
/// On the kernel's command line, it has the first process wait to be saved before it mounts anything.
pub const AWAITS_CHECKPOINT: &str = "lacuna_awaits_checkpoint";
/// On the kernel's command line, it has the starter guest print [`READY`].
pub const SAYS_READY: &str = "lacuna_says_ready";
/// What a built-in guest prints on its serial port once it is worth saving.
pub const READY: &str = "The guest is ready.";
/// Where Fedora, Arch and newer Ubuntu mount removable drives. It is all that `exec` has of the host's `/run`.
pub const REMOVABLE_DRIVES: &str = "/run/media";
/// The tag of the virtio-fs device.
pub const FILES_TAG: &str = "host";

#[derive(Clone, Copy)]
pub enum DriverGroup {
    Base,
    /// Loaded after a checkpoint, since each session's disk has its own size.
    Disk,
    Network,
    Sound,
    /// Loaded once a program connects to the display.
    Display,
}

impl DriverGroup {
    pub fn list(self) -> &'static str {
        match self {
            Self::Base => "base.list",
            Self::Disk => "disk.list",
            Self::Network => "network.list",
            Self::Sound => "sound.list",
            Self::Display => "display.list",
        }
    }
}
