//! What a plan is made from, beside the configuration: what the host really gave, as plain data.

use std::path::PathBuf;

use lacuna_protocol::{ImageFacts, Renderer};

use super::checkpoint_facts::CheckpointFacts;
use crate::host::capacity::MemoryCapacity;
use crate::host::display::WindowSystem;
use crate::host::hardware::HardwareFacts;
use crate::host::input::InputFacts;
use crate::host::kms::DirectDisplayFacts;
use crate::host::network::bridge::BridgedCard;
use crate::host::protection::Safeguards;
use crate::host::sound::SoundPath;
use crate::host::verified::Verifications;

#[derive(Default)]
pub struct HostFacts {
    pub window_system: Option<WindowSystem>,
    /// A desktop's launcher started the command, so it has no terminal.
    pub is_from_launcher: bool,
    /// Of the checkpoint or the primary that the session starts from.
    pub saved: Option<CheckpointFacts>,
    /// `None` if the session's memory has no protection, as with `--emulate`.
    pub safeguards: Option<Safeguards>,
    /// Why the kernel modules give no session, although they are installed.
    pub module_failure: Option<String>,
    pub capacity: MemoryCapacity,
    pub cores: usize,
    /// As `/etc/default/keyboard` has it. It is read only for a guest with a screen. The desktop guest also gets
    /// the language and the time zone.
    pub keyboard_layout: String,
    pub utc_offset_seconds: i32,
    pub has_libtpms: bool,
    pub drives: DriveFacts,
    /// `None` unless files are shared.
    pub shares_keep_access_times: Option<bool>,
    /// With `--display direct`.
    pub direct: Option<DirectDisplayFacts>,
    pub sound: Option<SoundPath>,
    pub bridge: Option<BridgedCard>,
    pub hardware: HardwareFacts,
    pub input: InputFacts,
    pub verifications: Verifications,
    /// Only `lacuna doctor` asks for it, since that loads the graphics driver.
    pub renderer: Option<Renderer>,
}

#[derive(Default)]
pub struct DriveFacts {
    pub count: usize,
    /// What the image asks for, if it is an appliance.
    pub memory_mib: Option<u64>,
    /// The first image that firmware can boot.
    pub bootable: Option<ImageFacts>,
    /// Why some file is read through the page cache, if one is.
    pub cached_because: Option<String>,
    /// Each after the name of the image that uses it.
    pub backing_files: Vec<(String, PathBuf)>,
    pub losing_access_time: Vec<PathBuf>,
}
