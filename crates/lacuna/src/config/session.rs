//! One session's configuration, and the combinations that can never work.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use lacuna_protocol::DeviceConfig;
use lacuna_protocol::saving::{CpuModel, SaveMoment};
use lacuna_protocol::token::MAX_TOKENS;
use serde::{Deserialize, Serialize};

use super::{
    BootConfig, Channel, CheckpointName, DataSize, HardwareOptions, Net, NetworkOptions,
    Requirement, paths,
};

/// Most fields are the options of the same names. Where one is `None`, the plan chooses for this host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SessionConfig {
    pub workload: Workload,
    pub role: Role,
    pub start: Start,
    /// Why the session uses none of the checkpoints that might have served it.
    pub boot_reasons: Vec<String>,
    pub memory: Option<DataSize>,
    pub cpus: Option<u8>,
    pub keep_in_ram: bool,
    pub display: Option<Display>,
    pub console: bool,
    pub audio: Option<Audio>,
    /// The optional devices that need nothing of the host. They reach the monitor and a checkpoint as they are.
    pub devices: Vec<DeviceConfig>,
    pub hardware: HardwareOptions,
    pub network: NetworkOptions,
    pub tokens: TokenOptions,
    #[serde(with = "paths")]
    pub import: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub save: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub scratch: Option<PathBuf>,
    pub address: Option<String>,
    pub require: Vec<Requirement>,
    pub emulate: bool,
    pub trace: bool,
}

/// What a session runs.
#[derive(Clone, Serialize, Deserialize)]
pub enum Workload {
    /// An image, a kernel or a built-in guest.
    Guest(Box<GuestConfig>),
    /// A program of the host's.
    Exec(ExecConfig),
}

impl Default for Workload {
    fn default() -> Self {
        Self::Guest(Box::default())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GuestConfig {
    pub boot: BootConfig,
    /// `boot` gets the desktop guest's image once that is built.
    pub is_desktop: bool,
    /// `boot` gets the Tor gateway's kernel in the same way.
    pub is_tor_gateway: bool,
    #[serde(with = "paths")]
    pub share: Vec<PathBuf>,
    /// The files and folders of `lacuna open`.
    #[serde(with = "paths")]
    pub documents: Vec<PathBuf>,
    pub document_use: DocumentUse,
}

/// What a session does with the files of `lacuna open`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DocumentUse {
    #[default]
    View,
    /// It writes their safe copies, and never gets the files themselves.
    WriteCopies,
    /// It turns one file into pixels, for the session that writes the copy.
    Render,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExecConfig {
    /// With its arguments. It is empty for a machine that boots to be saved.
    pub program: Vec<OsString>,
    #[serde(with = "paths")]
    pub hide: Vec<PathBuf>,
    pub hide_home: bool,
    #[serde(with = "paths")]
    pub show: Vec<PathBuf>,
    /// Each is `NAME` or `NAME=VALUE`.
    pub env: Vec<OsString>,
    pub clear_env: bool,
    pub is_untrusted: bool,
    /// The program runs as the guest's root.
    pub is_root: bool,
}

/// What a machine is for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Private,
    /// A private fork of a primary.
    Child {
        takes_terminal: bool,
    },
    /// It carries another session's network. Its standard input leads to that session's monitor.
    Gateway {
        /// Further lines for the Tor gateway's torrc.
        tor_options: Vec<String>,
    },
    Primary {
        shows_times: bool,
    },
    /// It boots, and is saved as a checkpoint.
    Template {
        when: SaveMoment,
        processor: CpuModel,
    },
    /// For `lacuna doctor`: it counts as using every channel, and never starts.
    Survey,
}

impl Role {
    pub fn is_public(&self) -> bool {
        matches!(self, Self::Primary { .. } | Self::Template { .. })
    }

    pub fn is_template(&self) -> bool {
        matches!(self, Self::Template { .. })
    }

    pub fn is_child(&self) -> bool {
        matches!(self, Self::Child { .. })
    }

    pub fn is_gateway(&self) -> bool {
        matches!(self, Self::Gateway { .. })
    }

    pub fn is_survey(&self) -> bool {
        matches!(self, Self::Survey)
    }
}

/// Whether a session boots, or starts from a checkpoint.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Start {
    /// The desktop guest and `exec` take a checkpoint that gives just what a boot would. The rest boot.
    #[default]
    Quickest,
    Boot,
    From(CheckpointName),
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct TokenOptions {
    /// Let the guest sign, decrypt and log in with this private key, which stays outside the guest; can be repeated
    #[arg(long, value_name = "KEY-FILE", allow_hyphen_values = true)]
    #[serde(with = "paths")]
    pub token: Vec<PathBuf>,
    /// Ask before each use of such a key
    #[arg(long)]
    pub token_ask: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Display {
    /// A window on Wayland or X11
    Window,
    /// The whole screen, on a virtual terminal of its own and with no compositor
    Direct,
    /// No screen: the serial console is on standard input and output
    None,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum Audio {
    /// No sound card
    None,
    /// The guest can play
    Out,
    /// The guest can play, and use the microphone
    Duplex,
}

impl SessionConfig {
    pub fn guest(&self) -> Option<&GuestConfig> {
        if let Workload::Guest(guest) = &self.workload { Some(guest) } else { None }
    }

    pub fn exec(&self) -> Option<&ExecConfig> {
        if let Workload::Exec(exec) = &self.workload { Some(exec) } else { None }
    }

    pub fn is_desktop_guest(&self) -> bool {
        self.guest().is_some_and(|guest| guest.is_desktop)
    }

    pub fn is_tor_gateway(&self) -> bool {
        self.guest().is_some_and(|guest| guest.is_tor_gateway)
    }

    pub fn is_starter_guest(&self) -> bool {
        self.guest().is_some_and(|guest| !guest.is_desktop && !guest.is_tor_gateway)
            && self.boot_file().is_none()
    }

    /// The image, or else the kernel.
    pub fn boot_file(&self) -> Option<&PathBuf> {
        self.guest().and_then(|guest| guest.boot.image.as_ref().or(guest.boot.kernel.as_ref()))
    }

    /// The built-in guests and `exec` start the agent by themselves.
    pub fn may_lack_agent(&self) -> bool {
        self.boot_file().is_some() && !self.is_desktop_guest() && !self.is_tor_gateway()
    }

    pub fn documents(&self) -> &[PathBuf] {
        self.guest().map_or(&[], |guest| &guest.documents)
    }

    pub fn has_documents(&self) -> bool {
        !self.documents().is_empty()
    }

    pub fn document_use(&self) -> Option<DocumentUse> {
        self.guest().filter(|_| self.has_documents()).map(|guest| guest.document_use)
    }

    /// A renderer or a gateway. The session that has started it tells the user all but its failures.
    pub fn is_helper(&self) -> bool {
        self.document_use() == Some(DocumentUse::Render) || self.role.is_gateway()
    }

    /// Either of the two sessions of `--safe-copy`.
    pub fn is_safe_copy(&self) -> bool {
        self.document_use().is_some_and(|it| it != DocumentUse::View)
    }

    /// Whether the guest tells how far a safe copy is, on standard error.
    pub fn prints_progress(&self, has_window: bool) -> bool {
        self.document_use() == Some(DocumentUse::WriteCopies)
            && !has_window
            && self.may_expose(Channel::Console)
    }

    /// The session that renders this file. It has no screen, and nothing else of the host's.
    pub fn of_renderer(&self, original: &Path) -> Self {
        let guest = GuestConfig {
            is_desktop: true,
            documents: vec![original.into()],
            document_use: DocumentUse::Render,
            ..GuestConfig::default()
        };
        Self {
            workload: Workload::Guest(guest.into()),
            start: self.start.clone(),
            memory: self.memory,
            cpus: self.cpus,
            keep_in_ram: self.keep_in_ram,
            display: Some(Display::None),
            network: self.network.clone(),
            scratch: self.scratch.clone(),
            require: self.require.clone(),
            emulate: self.emulate,
            ..Self::default()
        }
    }

    /// Whether a program in the guest has the command's standard streams.
    pub fn runs_program(&self) -> bool {
        self.role.is_child() || self.exec().is_some() && !self.role.is_template()
    }

    pub fn shares_files(&self) -> bool {
        self.guest().is_none_or(|guest| !guest.share.is_empty())
    }

    pub fn is_direct(&self) -> bool {
        self.display == Some(Display::Direct)
    }

    /// For the bar and `lacuna list`. A device of the host's may be a network card, which `--net` does not govern.
    pub fn network_name(&self) -> String {
        let name = match self.network.net {
            Net::None => "none",
            Net::Nat if self.network.net_only => "limited nat",
            Net::Nat => "nat",
            Net::WireGuard(_) => "wireguard",
            Net::Bridge(_) => "bridge",
            Net::Tor => "tor",
            Net::Gateway(_) => "gateway",
        };
        match self.hardware.usb.is_empty() && self.hardware.vfio.is_empty() {
            true => name.into(),
            false if self.network.net == Net::None => "devices".into(),
            false => format!("{name} + devices"),
        }
    }

    pub fn has_tokens(&self) -> bool {
        !self.tokens.token.is_empty()
    }

    /// A primary's `--require` holds only for its children.
    pub fn requirements(&self) -> &[Requirement] {
        if self.role.is_public() { &[] } else { &self.require }
    }

    /// Whether the running session may begin to use a channel that is exposed.
    pub fn may_expose(&self, channel: Channel) -> bool {
        !self.requirements().iter().any(|required| required.covers(channel))
    }

    /// Refuses what cannot work on any host.
    pub fn validate(self) -> Result<Self> {
        if self.role.is_public() {
            self.check_public()?;
        }
        // A checkpoint that is named gives its own reason for refusing these options.
        if let Some(guest) = self.guest().filter(|_| !matches!(self.start, Start::From(_))) {
            guest.check()?;
        }
        ensure!(
            !self.emulate || self.hardware.is_empty(),
            "--usb, --vfio and --input usb cannot go with --emulate: the emulated host has none of this host's devices"
        );
        ensure!(
            self.tokens.token.len() <= MAX_TOKENS,
            "a session takes up to {MAX_TOKENS} keys with --token"
        );
        if self.is_direct() {
            ensure!(
                self.hardware.input.is_none() && !self.hardware.has_usb_input(),
                "--display direct takes every keyboard and mouse itself; leave out --input"
            );
            ensure!(
                !matches!(self.role, Role::Primary { .. }),
                "--display direct cannot go with a primary, whose children need windows of their own"
            );
        }
        ensure!(
            !self.is_safe_copy() || self.network.net == Net::None && self.import.is_empty(),
            "--safe-copy cannot go with a network or with --import"
        );
        ensure!(
            self.network.net != Net::Tor
                || self.hardware.usb.is_empty() && self.hardware.vfio.is_empty(),
            "--net tor cannot go with --usb or --vfio, since a device could lead around Tor"
        );
        self.network.check()?;
        Ok(self)
    }

    fn check_public(&self) -> Result<()> {
        ensure!(
            self.guest().is_none_or(|guest| guest.share.is_empty()) && self.hardware.is_empty(),
            "--share, --usb, --vfio and --input usb cannot go with the making of a checkpoint or with a primary: the host's files and devices are not saved"
        );
        if self.role.is_template() {
            ensure!(
                self.import.is_empty()
                    && self.network.publish.is_empty()
                    && !matches!(self.start, Start::From(_))
                    && !self.keep_in_ram
                    && self.require.is_empty(),
                "--import, --publish, --from, --require and --keep-in-ram are for sessions, and a checkpoint is public"
            );
            ensure!(
                matches!(self.network.net, Net::None | Net::Nat),
                "a checkpoint is made with --net nat or none; each session then chooses its own network"
            );
        }
        ensure!(
            !matches!(self.network.net, Net::WireGuard(_)),
            "a primary cannot use a tunnel, since its children would share the key"
        );
        ensure!(
            !self.network.net.has_gateway(),
            "a primary is not private, and cannot use Tor or a gateway; save it, and use `run --from`"
        );
        ensure!(
            !self.has_tokens(),
            "--token is for private sessions, and cannot go with a primary or the making of a checkpoint; `run --from` takes it"
        );
        Ok(())
    }
}

impl GuestConfig {
    fn check(&self) -> Result<()> {
        let BootConfig { image, kernel, cmdline, uses_uefi, .. } = &self.boot;
        ensure!(
            !self.is_desktop || image.is_none() && kernel.is_none(),
            "--desktop is an image itself, and cannot go with another, or with --kernel"
        );
        let uses_firmware = (self.is_desktop || image.is_some()) && kernel.is_none();
        ensure!(
            uses_firmware || uses_uefi.is_none(),
            "--firmware needs an image, and cannot go with --kernel"
        );
        ensure!(
            !uses_firmware || cmdline.is_none(),
            "--cmdline needs --kernel; an image's own boot loader sets its command line"
        );
        ensure!(
            self.boot.hardware != super::Hardware::Standard
                || !self.is_desktop && (image.is_some() || kernel.is_some()),
            "--hardware standard needs an image or --kernel, since the built-in guests use virtio"
        );
        Ok(())
    }
}
