//! The options of the commands that start a session.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::{Role, help};
use crate::cli::checkpoint::{Name, Origin};
use crate::config::size::Size;
use crate::host::network::NetworkOptions;
use crate::host::usb::sysfs::Id;
use crate::host::vfio::pci::Function;
use crate::plan::levels::Requirement;

#[derive(Args)]
#[command(help_template = help::TEMPLATE, before_help = help::RUN, after_help = help::ESCAPE)]
pub struct RunOptions {
    #[command(flatten)]
    pub image: ImageOptions,
    /// Start the desktop guest, after building it if need be
    #[arg(long)]
    pub desktop: bool,
    #[command(flatten)]
    pub drives: DriveOptions,
    /// What starts the image
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub firmware: Firmware,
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
    /// For `lacuna open`.
    #[arg(skip)]
    pub document: Option<PathBuf>,
    #[arg(skip)]
    pub saving: SaveOptions,
}

#[derive(Args, Default)]
pub struct SaveOptions {
    /// Save every change at or under this path on the host, with no question; can be repeated
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    pub save: Vec<PathBuf>,
}

#[derive(Args, Default, PartialEq)]
pub struct DriveOptions {
    /// Attach this image as another disk; can be repeated
    #[arg(long, value_name = "IMAGE", allow_hyphen_values = true)]
    pub disk: Vec<PathBuf>,
    /// Attach this image as a CD-ROM; can be repeated
    #[arg(long, value_name = "ISO", allow_hyphen_values = true)]
    pub cdrom: Vec<PathBuf>,
    /// Grow the guest's first disk to this size, or give it an empty one if it has none
    #[arg(long, value_name = "SIZE")]
    pub disk_size: Option<Size>,
    /// Give this user data to the guest's cloud-init; a cloud image has no password without it
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    pub cloud_init: Option<PathBuf>,
}

#[derive(Args)]
#[command(help_template = help::TEMPLATE, before_help = help::OPEN, after_help = help::ESCAPE)]
pub struct OpenOptions {
    /// A PDF, a picture, a text, a web page, a sound or a video
    pub file: PathBuf,
    #[command(flatten)]
    pub saving: SaveOptions,
    #[command(flatten)]
    pub session: SessionOptions,
}

impl From<OpenOptions> for RunOptions {
    fn from(OpenOptions { file, saving, session }: OpenOptions) -> Self {
        let (image, drives, kernel, initrd, cmdline, share) = Default::default();
        let (desktop, firmware, document) = (true, Firmware::Auto, Some(file));
        Self {
            image,
            desktop,
            drives,
            firmware,
            kernel,
            initrd,
            cmdline,
            share,
            session,
            document,
            saving,
        }
    }
}

#[derive(Args)]
#[command(help_template = help::TEMPLATE, before_help = help::EXEC, after_help = help::EXEC_WARNING)]
pub struct ExecOptions {
    /// Keep this file or folder from the program; can be repeated
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    pub hide: Vec<PathBuf>,
    /// Give the program an empty home folder
    #[arg(long)]
    pub hide_home: bool,
    #[command(flatten)]
    pub saving: SaveOptions,
    #[command(flatten)]
    pub session: SessionOptions,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct SessionOptions {
    /// Start from this checkpoint, which settles the image, the memory and the processors
    #[arg(long, value_name = "CHECKPOINT")]
    pub from: Option<Name>,
    /// Boot, even if the desktop guest or `exec` has a current checkpoint
    #[arg(long, conflicts_with = "from")]
    pub no_checkpoint: bool,
    /// The guest's RAM, such as 512M or 1.5G; a bare number is MiB [default: up to 4G in a window, else 2G; 256M for the starter guest]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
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
    /// Set on the copy of the command that `--emulate` runs in the emulated host.
    #[arg(long, hide = true, requires = "emulate")]
    pub in_emulated_host: bool,
    /// For that copy: the file that the real host has chosen to start from.
    #[arg(long, hide = true, requires = "in_emulated_host")]
    pub saved_as: Option<String>,
    #[arg(skip)]
    pub role: Role,
    #[arg(skip)]
    pub origin: Option<Origin>,
    /// For that copy: the command line from the command's name on, with a profile's settings.
    #[arg(skip)]
    pub arguments: Vec<OsString>,
}

impl SessionOptions {
    /// Whether this is the real host's copy of a command with `--emulate`.
    pub fn starts_emulator(&self) -> bool {
        self.emulate && !self.in_emulated_host
    }

    /// With `--emulate`, the keys stay on the real host.
    pub fn has_tokens(&self) -> bool {
        !self.tokens.token.is_empty() && !self.in_emulated_host
    }
}

#[derive(Args)]
pub struct TokenOptions {
    /// Let the guest sign, decrypt and log in with this private key, which it can never read; can be repeated
    #[arg(long, value_name = "KEY-FILE", allow_hyphen_values = true)]
    pub token: Vec<PathBuf>,
    /// Ask before each use of such a key
    #[arg(long)]
    pub token_ask: bool,
}

#[derive(Args, Default)]
pub struct ImageOptions {
    /// A raw, qcow2 or ISO image, or a profile whose name ends in .toml [default: the starter guest]
    #[arg(value_name = "IMAGE")]
    pub path: Option<PathBuf>,
    /// Give the profile the files and devices that it names, without asking
    #[arg(long)]
    trust_profile: bool,
    /// Let the image use this backing file, or those in this folder; can be repeated
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    pub allow_backing: Vec<PathBuf>,
}

#[derive(Args)]
pub struct HardwareOptions {
    /// Where the guest's keys and pointer come from [default: window]
    #[arg(long, ignore_case = true)]
    pub input: Option<Input>,
    /// Give the session each USB device with this ID, as `lsusb` shows it; can be repeated
    #[arg(long, value_name = "VID:PID")]
    pub usb: Vec<Id>,
    /// Give the session a network card, a virtual function or a USB controller (see `lacuna vfio`); can be repeated
    #[arg(long, value_name = "PCI-ADDRESS")]
    pub vfio: Vec<Function>,
}

impl HardwareOptions {
    pub fn is_empty(&self) -> bool {
        self.input != Some(Input::Usb) && self.usb.is_empty() && self.vfio.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Firmware {
    /// Decide from the image
    Auto,
    /// SeaBIOS
    Bios,
    /// OVMF
    Uefi,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Display {
    /// A window on Wayland or X11
    Window,
    /// No screen: the serial console is on standard input and output
    None,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Input {
    /// The window's keyboard and pointer
    Window,
    /// The USB keyboard and mouse, which Left Ctrl + Left Alt hands over and back
    Usb,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Audio {
    /// No sound card
    None,
    /// The guest can play
    Out,
    /// The guest can play, and use the microphone
    Duplex,
}
