//! The messages between the processes. Those to and from the warden carry no session data, but for
//! [`agent_service::ToWarden::Change`].
//!
//! The warden sends the monitor [`MonitorCommand::Adopt`], then what it is to open,
//! then [`MonitorCommand::Start`]. The desktop process gets [`DesktopCommand::Confine`], and then its job. The
//! warden ends either by closing its end, which its death does too.

pub mod agent_service;
pub mod damage;
pub mod desktop;
mod devices;
pub mod direct;
pub mod folders;
pub mod hardware;
mod levels;
mod memory;
pub mod network;
pub mod packages;
pub mod saving;
pub mod token;

/// What the guest's agent knows too.
pub mod guest {
    pub use lacuna_guest::changes::*;
    pub use lacuna_guest::layout::*;
    pub use lacuna_guest::messages::*;
    pub use lacuna_guest::scope::{ExecScope, is_system_path};
    pub use lacuna_guest::{descriptors, limits, safe_copy};
    pub use lacuna_guest::{exit_code, random_mac};
}

use std::ffi::OsString;
use std::time::Duration;

pub use devices::{DeviceConfig, GuestSystem, LIBTPMS, Platform, SoundRoute, SoundStreams};
pub use lacuna_base::{Descriptor, Link};
pub use lacuna_guest::chord;
pub use levels::{Exposure, OverallLevel, SessionLevels};
pub use memory::{MemoryProvider, Pinning, SessionMemory};
use serde::{Deserialize, Serialize};

/// The warden passes it as each other process's only argument, so that two versions never talk.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub type WardenLink = Link<MonitorCommand, ProcessEvent>;
pub type MonitorLink = Link<ProcessEvent, MonitorCommand>;
pub type DesktopLink = Link<ProcessEvent, DesktopCommand>;

/// From the warden to the monitor.
#[derive(Serialize, Deserialize)]
pub enum MonitorCommand {
    Adopt {
        memory: SessionMemory,
        needs: SandboxNeeds,
        share: Option<ShareConfig>,
    },
    /// Answered by [`ProcessEvent::ImageOpened`] or [`ProcessEvent::BadImage`].
    OpenImage(Descriptor),
    /// The answer to [`ProcessEvent::NeedBacking`].
    Backing(Descriptor),
    /// The answer to [`ProcessEvent::NeedScratch`].
    Scratch(ScratchConfig),
    /// cloud-init's user data. Answered by [`ProcessEvent::SeedOpened`].
    OpenSeed(Descriptor),
    /// A wg-quick file. Answered by [`ProcessEvent::TunnelOpened`].
    OpenTunnel(Descriptor),
    /// A private key's file, and the OpenSSH certificate beside it. Answered by [`ProcessEvent::KeyOpened`].
    OpenKey(Descriptor, Option<Descriptor>),
    /// The answer to [`ProcessEvent::NeedPassphrase`]: a terminal or a pipe on which it waits, as a line.
    Passphrase(Descriptor),
    /// With `--emulate`, the real host's monitor gets this in the place of the start.
    Serve(Box<HostBackends>),
    Start(Box<MachineConfig>),
    /// At any time after the start of a session with NAT or a tunnel.
    Moved(network::NetworkUpdate),
    Hardware(hardware::HardwareCommand),
    /// At any time after the start: the stream to a desktop process that replaces a dead one.
    Desktop(DesktopStream),
}

/// One end of the way between the monitor and a desktop process.
#[derive(Serialize, Deserialize)]
pub struct DesktopStream {
    pub socket: Descriptor,
    /// The ring of frames. With `--emulate` the two ends share no memory, and the socket carries the pixels.
    pub ring: Option<Descriptor>,
}

impl DesktopStream {
    pub fn without_ring(socket: Descriptor) -> Self {
        Self { socket, ring: None }
    }
}

/// What the monitor's sandbox leaves room for.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SandboxNeeds {
    pub nat: bool,
    /// The guest gets a USB controller for the devices that are passed through.
    pub usb: bool,
    pub vfio: bool,
    pub files: bool,
    pub tokens: bool,
    /// The guest may get a TPM.
    pub tpm: bool,
    /// The machine is public, and can be saved.
    pub saving: bool,
}

/// The host's files that the guest may read.
#[derive(Serialize, Deserialize)]
pub struct ShareConfig {
    /// Each with its name in the guest's mount. One that is alone has none, and is the mount itself.
    pub folders: Vec<(OsString, Descriptor)>,
    /// Without links. Those within a folder are relative to the guest's mount.
    pub hidden: Vec<OsString>,
    /// Paths in hidden folders that show all the same. Those folders then seem to hold nothing else.
    pub shown: Vec<OsString>,
    /// The guest's user is root, to whom the system's unreadable files seem empty.
    pub is_for_root: bool,
    /// The whole tree, for `lacuna exec`.
    pub is_system: bool,
}

/// From the warden to the desktop process.
#[derive(Serialize, Deserialize)]
pub enum DesktopCommand {
    /// The first command. The descriptor leads to the thread that connects the process's sockets.
    Confine(DesktopNeeds, Descriptor),
    /// In its place, it makes the process a window's review broker, which has no sandbox.
    BrokerReviews(ReviewBrokerConfig),
    /// Answered by [`ProcessEvent::Ready`], once the window is open.
    Serve {
        memory: SessionMemory,
        stream: DesktopStream,
        window: Option<WindowConfig>,
        sound: Option<SoundStreams>,
    },
    /// At any time after that, for the window's title.
    InputMoved(hardware::InputHolder),
    /// At any time after that: a message of Lacuna's, to show over the picture.
    Note(String),
    /// At any time after that: a few words for the bar, about something that the user has asked for.
    Confirm(String),
    /// At any time after that: a question, which Enter answers with its last button, and Tab with its second. Answered
    /// by [`ProcessEvent::Chosen`].
    Ask(MessageBox),
    /// At any time after that: a level has fallen.
    Levels(SessionLevels),
    /// At any time after that: the host is about to suspend. The window wipes its picture, and then closes this pipe.
    Sleep(Descriptor),
    /// The host has resumed.
    Wake,
    /// As the job, it opens a window with no session. Answered by [`ProcessEvent::Chosen`].
    Show(MessageBox),
    /// The same, with a field for a passphrase. That goes into the pipe, as a line, if the last button is chosen.
    AskPassphrase(MessageBox, Descriptor),
    /// As the job, it opens a window in which the user chooses a file. Later ones answer [`ProcessEvent::ListFolder`].
    ShowFolder(agent_service::MemfdPayload<folders::FolderListing>),
    /// Answered by [`ProcessEvent::Renderer`].
    Probe,
    /// Overwrite video memory that a dead desktop process may have used.
    Scrub,
}

/// What the desktop process's sandbox leaves room for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DesktopNeeds {
    pub display: Option<DisplayServer>,
    pub sound: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DisplayServer {
    Wayland,
    X11,
}

#[derive(Serialize, Deserialize)]
pub struct ReviewBrokerConfig {
    pub memory: SessionMemory,
    /// A byte stream to the desktop process.
    pub stream: Descriptor,
    /// The record of where changes may be saved.
    pub destinations: Descriptor,
    pub agent_socket: Descriptor,
}

#[derive(Serialize, Deserialize)]
pub struct MessageBox {
    pub heading: String,
    pub lines: Vec<String>,
    /// The first is the harmless one, which Enter and Esc choose.
    pub buttons: Vec<String>,
    /// How full its progress bar is, if it has one. The bar lies beside the only button.
    pub permille: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WindowPurpose {
    System,
    /// A system that is not private.
    Primary,
    /// It ends with its viewer, or with a child's command.
    Document,
    /// The same for `lacuna exec`, whose window opens only once the guest wants it.
    Program,
}

#[derive(Serialize, Deserialize)]
pub struct WindowConfig {
    pub typing: InputSource,
    /// With it, `typing` is [`InputSource::HandedOver`].
    pub private_input: Option<hardware::PrivateInputConfig>,
    pub purpose: WindowPurpose,
    pub allows_clipboard: bool,
    pub levels: SessionLevels,
    /// As in "none" or "wireguard".
    pub network: String,
    /// Only a session's first window has it.
    pub start: Option<StartNotice>,
    /// A byte stream to the review broker.
    pub review_broker: Descriptor,
    /// The agent service's socket, and its stream of [`agent_service::ToWindow`].
    pub agent_socket: Descriptor,
    pub agent_events: Descriptor,
    /// With `--display direct`, which takes the place of a window system.
    pub direct: Option<direct::DirectConfig>,
}

/// What the window says until the guest has something to show.
#[derive(Clone, Serialize, Deserialize)]
pub struct StartNotice {
    /// What the session is doing, and then why it uses no checkpoint.
    pub lines: Vec<String>,
    /// The desktop guest is booting. Its first pictures are nearly black.
    pub awaits_desktop: bool,
}

/// Where the guest's keys and pointer come from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputSource {
    InWindow,
    /// The window passes none of its own on. They come over USB, or through `lacuna_input`.
    HandedOver,
}

#[derive(Serialize, Deserialize)]
pub struct MachineConfig {
    pub kvm: Descriptor,
    pub memory_bytes: u64,
    /// If it is set, the guest boots with this much of that, and gets the rest through virtio-mem.
    pub boot_memory_bytes: Option<u64>,
    pub cpus: u8,
    pub boot: BootFiles,
    /// In the order in which firmware tries them, and in which their images were opened.
    pub drives: Vec<DriveConfig>,
    pub console_input: Descriptor,
    pub console_output: Descriptor,
    /// How long a guest may leave the user's only console unused, before they are told what to try.
    pub console_patience: Option<Duration>,
    /// Byte streams to the desktop process, and with `--emulate` to those that may replace it. A screen that is
    /// shown needs one, and so does [`SoundRoute::Desktop`].
    pub desktop: Vec<DesktopStream>,
    pub platform: Platform,
    pub devices: Vec<DeviceConfig>,
    pub network: Option<network::NetworkConfig>,
    /// A gateway's second card.
    pub inner_network: Option<network::NetworkConfig>,
    pub hardware: hardware::AssignmentConfig,
    /// A reset ends the session, since its program would be lost.
    pub boots_once: bool,
    pub agent: AgentPeer,
    /// A disk that has the agent, for a guest that may lack it.
    pub agents_disk: Option<Descriptor>,
    /// With `--emulate`: a byte stream to the file server on the real host.
    pub files_relay: Option<Descriptor>,
    /// The guest has a virtio-fs device even if nothing is shared.
    pub has_files_device: bool,
    pub restore: Option<saving::RestoreConfig>,
    pub public: Option<saving::SavingConfig>,
    /// For `--trace`: where device and vCPU events go.
    pub trace: Option<Descriptor>,
}

/// What stays on the real host with `--emulate`. The streams lead into the emulated host, and do not block.
#[derive(Serialize, Deserialize)]
pub struct HostBackends {
    pub agent_config: agent_service::AgentConfig,
    pub agent: Descriptor,
    /// For the share of [`MonitorCommand::Adopt`].
    pub files: Option<Descriptor>,
    pub networks: Vec<(network::NetworkConfig, Descriptor)>,
    /// The user's end of the console.
    pub console_input: Descriptor,
    pub console_output: Descriptor,
    /// The guest's end, as two pipes.
    pub to_console: Descriptor,
    pub from_console: Descriptor,
}

/// Who talks to the guest's agent.
#[derive(Serialize, Deserialize)]
pub enum AgentPeer {
    Service(agent_service::AgentConfig),
    /// With `--emulate`: a byte stream to the agent service on the real host.
    Relay(Descriptor),
}

#[derive(Serialize, Deserialize)]
pub enum BootFiles {
    Kernel {
        kernel: Descriptor,
        initrd: Option<Descriptor>,
        cmdline: String,
    },
    Bios {
        firmware: Descriptor,
        /// Its driver for the screen, if there is one.
        video: Option<Descriptor>,
    },
    /// The firmware's variables and its code.
    Uefi([Descriptor; 2]),
    /// For a machine that is restored, and ends at a reset.
    Never,
}

/// The most RAM that virtio-mem adds. On a processor with 36 bits of address, that leaves room for PCI's window.
pub const MAX_HOTPLUGGED_BYTES: u64 = 28 << 30;

/// The most disks of a session, and the most CD-ROMs.
pub const MAX_DRIVES: usize = 8;

#[derive(Serialize, Deserialize)]
pub enum DriveConfig {
    Cdrom,
    /// What lies past its image reads as zeros.
    Disk {
        has_image: bool,
        size: u64,
        /// Over the image, the lowest first.
        layers: Vec<saving::LayerFile>,
        scratch: ScratchConfig,
    },
}

#[derive(Serialize, Deserialize)]
pub struct ScratchConfig {
    pub file: Descriptor,
    /// Its folder, for a message.
    pub place: String,
    pub capacity: u64,
    /// How much memory the map of its blocks may take.
    pub map_bytes: u64,
}

/// To the warden.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessEvent {
    /// The file opened last names this backing file.
    NeedBacking(Vec<u8>),
    /// That file is packed.
    NeedScratch,
    /// So many percent of it have been read.
    Unpacked(u8),
    /// Only an appliance has several disks, or a size of memory.
    ImageOpened {
        disks: Vec<ImageFacts>,
        memory_mib: Option<u64>,
    },
    /// `layer` counts the files of the chain from 0, the image itself.
    BadImage {
        layer: usize,
        cause: String,
    },
    SeedOpened(Result<(), String>),
    TunnelOpened(Result<network::TunnelFacts, String>),
    /// The tunnel's peer with this index does not answer.
    PeerIsSilent(usize),
    NeedPassphrase,
    KeyOpened(Result<token::PublicKey, String>),
    Ready,
    /// Also sent as a session's window opens, so that the warden knows where a kill leaves the picture.
    Renderer(Renderer),
    /// One of a message box's buttons.
    Chosen(usize),
    /// From a file chooser.
    ListFolder(OsString),
    /// The same. A session's own window cannot name a file in this way.
    FileChosen(OsString),
    /// The user has pressed the chord in the window.
    Switch,
    /// The user has closed the window, and wants the session's changes first.
    Close {
        by_force: bool,
    },
    /// Answered by [`DesktopCommand::Levels`].
    Exposed(Exposure),
    /// The user wants to send a file. Another process asks which.
    WantsChooser,
    /// The user wants to save the session's changes now.
    WantsReview,
    /// The user has dropped this file on the window.
    Dropped(OsString),
    /// The monitor has sent the desktop process what only a guest that has taken it over would.
    BadMonitor(String),
    InputTaken,
    /// The monitor has let go of the keyboard and the mouse, or of their controllers.
    InputReturned,
    /// Something that the user should know; the session goes on.
    Notice(String),
    /// The last message, sent before the sender's wipe.
    Ended(ProcessEnding),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Renderer {
    Cpu,
    /// A Vulkan device, which is a software one only by the user's choice.
    Gpu {
        name: String,
        is_software: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageFacts {
    pub size: u64,
    pub optical: bool,
    pub boots_with_bios: bool,
    pub boots_with_uefi: bool,
    pub system: GuestSystem,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessEnding {
    PoweredOff,
    /// The user ended it at the console or the window, or the warden closed the link.
    Stopped,
    Signal(u8),
    Failed(String),
}
