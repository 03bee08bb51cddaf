//! The options of the commands that start a session, and the configuration that they give.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::cli::help;
use crate::config::{
    Audio, BootConfig, CheckpointName, DataSize, Display, DocumentUse, DriveOptions, ExecConfig,
    GuestConfig, Hardware, HardwareOptions, NetworkOptions, Requirement, Role, SessionConfig,
    Start, TokenOptions, Workload,
};

#[derive(Args)]
#[command(help_template = help::TEMPLATE, before_help = help::RUN, after_help = help::NOTES)]
pub struct RunOptions {
    #[command(flatten)]
    pub image: ImageOptions,
    /// Start the desktop guest, after building it if need be
    #[arg(long)]
    pub desktop: bool,
    /// Open this web address in the desktop guest's Firefox
    #[arg(long, value_name = "URL", value_parser = web_address)]
    pub address: Option<String>,
    #[command(flatten)]
    pub drives: DriveOptions,
    /// What starts the image
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub firmware: FirmwareChoice,
    /// The guest's disks, network card, screen and sound card
    #[arg(id = "hardware", long = "hardware", default_value = "auto", ignore_case = true)]
    pub platform: Hardware,
    /// Start this Linux kernel (a bzImage or an ELF) instead of firmware
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    pub kernel: Option<PathBuf>,
    /// The kernel's initial RAM disk
    #[arg(long, value_name = "FILE", requires = "kernel", allow_hyphen_values = true)]
    pub initrd: Option<PathBuf>,
    /// The kernel's command line [default: console=ttyS0, or console=tty0 in a window]; the starter guest adds it to its own
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub cmdline: Option<String>,
    /// Let the guest read this folder: in it, run `mount -t virtiofs host /mnt`; can be repeated, and each is then a subfolder
    #[arg(long, value_name = "DIR", allow_hyphen_values = true)]
    pub share: Vec<PathBuf>,
    #[command(flatten)]
    pub session: SessionOptions,
}

#[derive(Args)]
pub struct ProfileOptions {
    /// Take options from this profile: a file, or a name in ~/.config/lacuna/profiles
    #[arg(long, value_name = "NAME")]
    profile: Option<PathBuf>,
    /// Give the profile the files and devices that it names, without asking
    #[arg(long)]
    trust_profile: bool,
}

#[derive(Args)]
pub struct SaveOptions {
    /// Save every change at or under this path on the host, with no question; can be repeated
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    pub save: Vec<PathBuf>,
}

#[derive(Args)]
#[command(help_template = help::TEMPLATE, before_help = help::OPEN, after_help = help::NOTES)]
pub struct OpenOptions {
    /// Files of any type, or folders
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Show nothing, and make a flat, searchable PDF of each file, with no scripts, macros or metadata
    #[arg(long)]
    pub safe_copy: bool,
    #[command(flatten)]
    pub saving: SaveOptions,
    #[command(flatten)]
    profile: ProfileOptions,
    #[command(flatten)]
    pub session: SessionOptions,
}

#[derive(Args)]
#[command(help_template = help::TEMPLATE, before_help = help::EXEC, after_help = help::EXEC_NOTES)]
pub struct ExecOptions {
    /// For a stranger's code: show it only the system, the current folder and the files that the command names, and give it no network
    #[arg(long)]
    pub untrusted: bool,
    /// Keep this file or folder from the program; can be repeated
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    pub hide: Vec<PathBuf>,
    /// Give the program an empty home folder
    #[arg(long)]
    pub hide_home: bool,
    /// Show this file or folder, although it lies in a hidden one; can be repeated
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    pub show: Vec<PathBuf>,
    /// Set this variable, or pass yours on in spite of --clear-env or --untrusted; can be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Pass on only the variables for your name, home folder, search path, terminal, language and time zone
    #[arg(long)]
    pub clear_env: bool,
    /// Run the program as root in the guest; it still reads only what you can
    #[arg(long)]
    pub root: bool,
    #[command(flatten)]
    pub saving: SaveOptions,
    #[command(flatten)]
    profile: ProfileOptions,
    #[command(flatten)]
    pub session: SessionOptions,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "profile", trailing_var_arg = true)]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct SessionOptions {
    /// Start from this checkpoint, which settles the image, the memory and the processors
    #[arg(long, value_name = "CHECKPOINT")]
    pub from: Option<CheckpointName>,
    /// Boot, even if the desktop guest or `exec` has a current checkpoint
    #[arg(long, conflicts_with = "from")]
    pub no_checkpoint: bool,
    /// The guest's RAM, such as 512M or 1.5G; a bare number is MiB [default: up to 4G in a window, else 2G; 256M for the starter guest]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<DataSize>,
    /// Never swap the session's memory, not even encrypted
    #[arg(long)]
    pub keep_in_ram: bool,
    /// The guest's processors, up to 64 [default: 2 to 4; 1 for the starter guest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub cpus: Option<u8>,
    /// Copy this file or folder to the guest's folder ~/Imported; can be repeated
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    pub import: Vec<PathBuf>,
    #[command(flatten)]
    pub tokens: TokenOptions,
    /// Where the guest's screen goes [default: window, or none where there is no display]
    #[arg(long, ignore_case = true)]
    pub display: Option<Display>,
    /// With a window, also put the serial console on standard input and output; for `exec`, on standard error
    #[arg(long)]
    pub console: bool,
    #[command(flatten)]
    pub hardware: HardwareOptions,
    /// The guest's sound [default: out with a window, and otherwise none]
    #[arg(long, ignore_case = true)]
    pub audio: Option<Audio>,
    #[command(flatten)]
    pub network: NetworkOptions,
    /// Where the guest's writes are kept, encrypted [default: /var/tmp, or another folder on a real disk]
    #[arg(long, value_name = "DIR|memory", allow_hyphen_values = true)]
    pub scratch: Option<PathBuf>,
    /// Refuse to start if a channel, or any channel in use, is below scrubbed or sealed; can be repeated
    #[arg(long, value_name = "[CHANNEL=]LEVEL")]
    pub require: Vec<Requirement>,
    /// Run without hardware virtualization: slowly, and with no privacy
    #[arg(long)]
    pub emulate: bool,
    /// Print device and vCPU events on standard error, to diagnose a boot; this exposes the session
    #[arg(long)]
    pub trace: bool,
}

#[derive(Args)]
pub struct ImageOptions {
    /// A disk image, such as raw, qcow2, VMDK or ISO, or a profile: a .toml file, or a name in ~/.config/lacuna/profiles [default: the starter guest]
    #[arg(value_name = "IMAGE")]
    pub path: Option<PathBuf>,
    /// Give the profile the files and devices that it names, without asking
    #[arg(long)]
    trust_profile: bool,
    /// Let the image use this backing file, or those in this folder; can be repeated
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    pub allow_backing: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FirmwareChoice {
    /// Decide from the image
    Auto,
    /// SeaBIOS
    Bios,
    /// OVMF
    Uefi,
}

fn web_address(text: &str) -> Result<String, &'static str> {
    let scheme = text.split_once("://").map(|it| it.0.to_lowercase());
    matches!(scheme.as_deref(), Some("http" | "https"))
        .then(|| text.into())
        .ok_or("it must start with https:// or http://")
}

impl SessionOptions {
    pub fn config(&self, workload: Workload, role: Role) -> Result<SessionConfig> {
        let start = match &self.from {
            Some(name) => Start::From(name.clone()),
            None if self.no_checkpoint => Start::Boot,
            None => Start::Quickest,
        };
        let config = SessionConfig {
            workload,
            role,
            start,
            boot_reasons: Vec::new(),
            memory: self.memory,
            cpus: self.cpus,
            keep_in_ram: self.keep_in_ram,
            display: self.display,
            console: self.console,
            audio: self.audio,
            // An option for a device that needs nothing of the host adds its `DeviceConfig` here.
            devices: Vec::new(),
            hardware: self.hardware.clone(),
            network: self.network.clone(),
            tokens: self.tokens.clone(),
            import: self.import.clone(),
            save: Vec::new(),
            address: None,
            scratch: self.scratch.clone(),
            require: self.require.clone(),
            emulate: self.emulate,
            trace: self.trace,
        };
        config.validate()
    }
}

impl ImageOptions {
    pub fn boot(&self) -> BootConfig {
        BootConfig {
            image: self.path.clone(),
            allow_backing: self.allow_backing.clone(),
            ..BootConfig::default()
        }
    }
}

impl RunOptions {
    pub fn config(&self, role: Role) -> Result<SessionConfig> {
        let boot = BootConfig {
            drives: self.drives.clone(),
            kernel: self.kernel.clone(),
            initrd: self.initrd.clone(),
            cmdline: self.cmdline.clone(),
            uses_uefi: (self.firmware != FirmwareChoice::Auto)
                .then_some(self.firmware == FirmwareChoice::Uefi),
            hardware: self.platform,
            ..self.image.boot()
        };
        let guest = GuestConfig {
            boot,
            is_desktop: self.desktop,
            share: self.share.clone(),
            ..GuestConfig::default()
        };
        ensure!(
            self.address.is_none() || self.desktop || self.session.from.is_some(),
            "--address needs --desktop"
        );
        let config = self.session.config(Workload::Guest(guest.into()), role)?;
        Ok(SessionConfig { address: self.address.clone(), ..config })
    }
}

impl OpenOptions {
    pub fn config(self) -> Result<SessionConfig> {
        let guest = GuestConfig {
            is_desktop: true,
            documents: self.files,
            document_use: if self.safe_copy { DocumentUse::WriteCopies } else { DocumentUse::View },
            ..GuestConfig::default()
        };
        let config = self.session.config(Workload::Guest(guest.into()), Role::Private)?;
        Ok(SessionConfig { save: self.saving.save, ..config })
    }
}

impl ExecOptions {
    pub fn config(self) -> Result<SessionConfig> {
        let exec = ExecConfig {
            program: self.program,
            hide: self.hide,
            hide_home: self.hide_home,
            show: self.show,
            env: self.env,
            clear_env: self.clear_env,
            is_untrusted: self.untrusted,
            is_root: self.root,
        };
        let config = self.session.config(Workload::Exec(exec), Role::Private)?;
        Ok(SessionConfig { save: self.saving.save, ..config })
    }
}
