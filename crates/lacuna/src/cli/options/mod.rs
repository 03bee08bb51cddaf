//! The command line. Scripts depend on these spellings.

mod saving;
mod session;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub use self::saving::*;
pub use self::session::*;
use super::help;
use crate::config::{BuiltinGuest, Display, HardwareOptions, HostPciAddress, Net, UsbId};

/// Runs an unmodified system in a private session, and wipes the session from the host when it ends.
#[derive(Parser)]
#[command(name = "lacuna", version, help_template = help::TEMPLATE, before_help = help::LACUNA, after_help = help::NOTES)]
pub struct Cli {
    /// Show messages in a window, and print nothing; for launchers
    #[arg(long)]
    in_window: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a session
    Run(Box<RunOptions>),
    /// Open documents in the desktop guest, with no network
    #[command(mut_arg("net", |net| net.default_value("none")))]
    Open(OpenOptions),
    /// Run a program of the host's in a session: it sees your files, and what it writes vanishes
    #[command(mut_arg("net", |net| net.default_value_if("untrusted", "true", "none")))]
    Exec(ExecOptions),
    /// Save a system once it has booted, so that sessions start from it at once
    #[command(subcommand)]
    Checkpoint(CheckpointCommand),
    /// Run a machine that is not private, and that can fork private children
    #[command(before_help = help::PRIMARY, after_help = help::PRIMARY_WARNING, mut_args = hide_the_hosts)]
    Primary(Box<PrimaryOptions>),
    /// Open a terminal in a running session
    Shell {
        /// From `lacuna list`; not needed when only one session runs
        id: Option<String>,
        /// Run this instead of a shell
        #[arg(value_name = "PROGRAM", last = true)]
        program: Vec<OsString>,
    },
    /// Copy files or folders to a running session's folder ~/Imported
    Send {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// From `lacuna list`; not needed when only one session runs
        #[arg(long, value_name = "ID")]
        to: Option<String>,
    },
    /// Show your running sessions
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a session, and wait for its wipe
    Stop {
        /// From `lacuna list`; not needed when only one session runs
        id: Option<String>,
        /// End all your sessions
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Hand the USB keyboard and mouse to a session with --input usb, or take them back
    Switch {
        /// From `lacuna list`; not needed when only one session runs
        id: Option<String>,
    },
    /// Show how a running session has used the keys of --token
    #[command(subcommand)]
    Token(TokenCommand),
    /// Show what this host would keep of a session, and the step that would help most
    Doctor(DoctorOptions),
    /// Prepare this host for sealed sessions, or undo that; lists each change, and asks for root
    #[command(before_help = help::SETUP, after_help = help::SETUP_NOTES)]
    Setup(SetupOptions),
    /// Check the promise: run sessions on an emulated host or on this one, and search its RAM and swap
    #[command(before_help = help::VERIFY, after_help = help::VERIFY_SCOPE)]
    Verify(VerifyOptions),
    /// Build and list the guests that come with Lacuna
    #[command(subcommand)]
    Image(ImageCommand),
    /// Add Lacuna to your desktop's menus, or remove it
    #[command(subcommand)]
    Launcher(LauncherCommand),
    /// Install or remove the kernel modules, which seal memory, disk, screen, input, sound and network
    #[command(subcommand)]
    Modules(ModulesCommand),
    /// Prepare a network card or a USB controller for --vfio, or undo that
    #[command(subcommand)]
    Vfio(VfioCommand),
    #[command(hide = true)]
    ApplySetup { changes: Option<String> },
    #[command(hide = true)]
    KeepUsb,
    #[command(hide = true)]
    EmulatedAgent,
    #[command(hide = true)]
    RunEmulated,
    #[command(hide = true)]
    RunChild {
        primary: String,
        #[arg(long)]
        takes_terminal: bool,
    },
    #[command(hide = true)]
    RunHelper,
    #[command(hide = true)]
    FragmentMemory,
    #[command(hide = true)]
    ScanHost,
    #[command(hide = true)]
    SaveEmulated {
        #[arg(long)]
        once_ready: bool,
        until: Option<String>,
    },
    #[command(hide = true)]
    OpenReadOnly { path: PathBuf },
    #[command(hide = true)]
    OpenSeat {
        #[arg(long)]
        only_ask: bool,
    },
    #[command(hide = true)]
    WritePackageFiles { share: PathBuf },
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// List each use and each refusal; the list ends with the session
    Log {
        /// From `lacuna list`; not needed when only one session runs
        id: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Subcommand)]
pub enum LauncherCommand {
    /// Add "Private session", "Open privately", and an entry for each profile in ~/.config/lacuna/profiles
    Install {
        /// Let the entries run without hardware virtualization: slowly, and with no privacy
        #[arg(long)]
        emulate: bool,
    },
    /// Remove all that `install` has added
    Remove,
}

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Build a guest from Debian's packages, without root, and print where it is
    Build(ImageBuildOptions),
    /// Show the guests, and how old their packages are
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Do now what Lacuna does in the background: refresh week-old guests, and renew the desktop guest's checkpoint
    Upkeep {
        /// Run guests without hardware virtualization: slowly
        #[arg(long)]
        emulate: bool,
        #[arg(long, hide = true)]
        in_background: bool,
        #[arg(long, hide = true)]
        exec: bool,
    },
}

#[derive(Args)]
pub struct ImageBuildOptions {
    pub guest: BuiltinGuest,
    /// Download the current packages, even if the guest is already built
    #[arg(long)]
    pub refresh: bool,
    /// Add these Debian packages to the desktop guest; refreshes and upgrades keep them
    #[arg(long, value_name = "PACKAGE", num_args = 1..)]
    pub with: Vec<String>,
    /// Drop these packages, which --with has added
    #[arg(long, value_name = "PACKAGE", num_args = 1..)]
    pub without: Vec<String>,
    /// Where the build needs a guest, run it without hardware virtualization: very slowly
    #[arg(long)]
    pub emulate: bool,
    #[arg(long, hide = true)]
    pub for_window: bool,
}

#[derive(Clone, Copy, Subcommand)]
pub enum ModulesCommand {
    /// Build them with DKMS, and load them now and at each boot; asks for root
    Install,
    /// Unload and delete them; asks for root
    Remove,
}

#[derive(Subcommand)]
pub enum VfioCommand {
    /// Take a device from the host and let you assign it, and print its address; asks for root
    Prepare(PrepareOptions),
    /// Give a prepared device back to the host; asks for root
    Release {
        /// The address that `prepare` printed
        device: String,
    },
    #[command(hide = true)]
    Lend {
        function: HostPciAddress,
        user: u32,
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct PrepareOptions {
    /// A PCI address, or a network interface
    pub device: String,
    /// Prepare a virtual function of this network card, and make one if it has none
    #[arg(long)]
    pub vf: bool,
    /// Leave this USB controller with the host until a session asks for it
    #[arg(long, conflicts_with = "vf")]
    pub switch: bool,
    /// Who may assign it [default: you]
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Take it even if the host is using it
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct SetupOptions {
    /// Reverse all that `lacuna setup` has done
    #[arg(long, conflicts_with_all = ["usb", "usb_input"])]
    pub undo: bool,
    /// Also let the user at the screen give sessions this USB device; can be repeated
    #[arg(long, value_name = "VID:PID")]
    pub usb: Vec<UsbId>,
    /// The same for the USB keyboards and mice that are plugged in, which `--input usb` needs
    #[arg(long)]
    pub usb_input: bool,
    /// Make the listed changes without asking
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct DoctorOptions {
    #[command(flatten)]
    pub image: ImageOptions,
    /// Give each level's reasons and fixes, and check all that sessions need
    #[arg(long, short)]
    pub verbose: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Report on this display, as `lacuna run` takes it
    #[arg(long, ignore_case = true)]
    pub display: Option<Display>,
    /// Report on this network, as `lacuna run` takes it
    #[arg(long, value_name = Net::FORMS, default_value = "nat", value_parser = Net::parser())]
    pub net: Net,
    #[command(flatten)]
    pub hardware: HardwareOptions,
    /// Report on sessions that run with --emulate
    #[arg(long)]
    pub emulate: bool,
}

#[derive(Args)]
pub struct VerifyOptions {
    /// Run the sessions on this machine's own kernel and drivers, and record the result; asks for root
    #[arg(long)]
    pub this_host: bool,
    /// Try more endings and the other channels; with --this-host, the screen, the keyboard and sound
    #[arg(long)]
    pub all: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
