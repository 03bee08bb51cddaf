//! The files that the desktop process may open: the system's own, the GPU's and the sound card's devices, and those
//! of the user's settings that its libraries read.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use lacuna_protocol::{DesktopNeeds, DisplayServer};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};

const SYSTEM: &str = "/usr /lib /lib64 /opt /nix/store /gnu/store /run/opengl-driver /sys
    /run/udev/data /var/lib/dbus/machine-id /proc/self /proc/cpuinfo /proc/devices
    /proc/driver /proc/filesystems /proc/meminfo /proc/modules /proc/stat /proc/sys/dev
    /proc/sys/vm /proc/version /dev/random /dev/urandom";
/// Root could read the system's secrets, so it gets only these parts of `/etc`.
const ETC_FOR_ROOT: &str = "ld.so.cache nsswitch.conf passwd group hosts localtime machine-id
    os-release drirc vulkan glvnd egl nvidia amd X11 xkb alsa asound.conf pulse pipewire";
const DEVICES: &str = "/dev/dri /dev/dxg /dev/udmabuf /dev/null /dev/zero";

/// A part of the process, and where its libraries look for the user's settings. Each field has names with spaces
/// between them.
struct Settings {
    in_home: &'static str,
    in_config: &'static str,
    in_data: &'static str,
    /// Variables that hold a path, or a list of them.
    variables: &'static str,
}

const GRAPHICS: Settings = Settings {
    in_home: ".drirc .nv/nvidia-application-profiles-rc .nv/nvidia-application-profiles-rc.d
        .icons .cursors .xkb .XCompose",
    in_config: "vulkan xkb XCompose",
    in_data: "vulkan icons cursors",
    variables: "VK_DRIVER_FILES VK_ADD_DRIVER_FILES VK_ICD_FILENAMES DRIRC_CONFIGDIR XCURSOR_PATH
        XKB_CONFIG_ROOT XKB_CONFIG_EXTRA_PATH XCOMPOSEFILE XLOCALEDIR",
};
const X11: Settings = Settings {
    in_home: ".Xauthority .Xdefaults .Xresources",
    in_config: "",
    in_data: "",
    variables: "XAUTHORITY XENVIRONMENT",
};
const SOUND: Settings = Settings {
    in_home: ".asoundrc .pulse .pulse-cookie",
    in_config: "alsa pulse pipewire",
    in_data: "",
    variables: "ALSA_CONFIG_PATH ALSA_CONFIG_DIR ALSA_PLUGIN_DIR PULSE_CLIENTCONFIG PULSE_COOKIE
        PIPEWIRE_CONFIG_DIR PIPEWIRE_MODULE_DIR SPA_PLUGIN_DIR",
};

/// The absolute paths in a variable.
pub fn paths_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    let in_home = |path: &Path| Some(env::home_dir()?.join(path.strip_prefix("~").ok()?));
    let paths = env::split_paths(&list).map(|path| in_home(&path).unwrap_or(path));
    paths.filter(|path| path.is_absolute()).collect()
}

/// Each of the names, in each of the folders.
pub fn within(folders: impl IntoIterator<Item = PathBuf>, names: &str) -> Vec<PathBuf> {
    let join = |folder: PathBuf| names.split_whitespace().map(move |name| folder.join(name));
    folders.into_iter().flat_map(join).collect()
}

/// Some libraries ignore `XDG_CONFIG_HOME`, so the usual folder counts too.
pub fn config_folders() -> Vec<PathBuf> {
    let named = ["XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"].map(paths_in).concat();
    [within(env::home_dir(), ".config"), named].concat()
}

impl Settings {
    fn paths(&self) -> Vec<PathBuf> {
        let data = ["XDG_DATA_HOME", "XDG_DATA_DIRS"].map(paths_in).concat();
        let data = within(env::home_dir(), ".local/share").into_iter().chain(data);
        [
            within(env::home_dir(), self.in_home),
            within(config_folders(), self.in_config),
            within(data, self.in_data),
            self.variables.split_whitespace().flat_map(paths_in).collect(),
        ]
        .concat()
    }
}

fn entries(folder: impl AsRef<Path>, is_wanted: fn(&[u8]) -> bool) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(|it| is_wanted(it.file_name().as_bytes())).map(|it| it.path()).collect()
}

/// Only the libraries of such a folder are readable, since it may be any folder of the user's.
fn users_libraries() -> Vec<PathBuf> {
    let is_library =
        |name: &[u8]| name.ends_with(b".so") || name.windows(4).any(|it| it == b".so.");
    paths_in("LD_LIBRARY_PATH").into_iter().flat_map(|it| entries(it, is_library)).collect()
}

/// libpulse opens this folder before it connects, and would make it or correct its mode, which it no longer can.
fn prepare_pulse_folder() -> Option<PathBuf> {
    let usual = within(paths_in("XDG_RUNTIME_DIR"), "pulse");
    let folder = paths_in("PULSE_RUNTIME_PATH").into_iter().chain(usual).next()?;
    let _exists = DirBuilder::new().mode(0o700).create(&folder);
    let owner = |it: fs::Metadata| std::os::unix::fs::MetadataExt::uid(&it);
    if fs::symlink_metadata(&folder).map(owner).ok()? == rustix::process::getuid().as_raw() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700)).ok()?;
    }
    Some(folder)
}

/// A variable or a link must not open the whole home folder.
fn spares_home(path: &Path) -> bool {
    let home = env::home_dir().and_then(|it| it.canonicalize().ok()).unwrap_or("/".into());
    path.canonicalize().is_ok_and(|real| !home.starts_with(real))
}

/// Returns whether the kernel has Landlock.
pub fn restrict(needs: DesktopNeeds) -> Result<bool> {
    let root = || [PathBuf::from("/")];
    let etc = match rustix::process::geteuid().is_root() {
        true => within(["/etc".into()], ETC_FOR_ROOT),
        false => vec!["/etc".into()],
    };
    let mut system = [within(root(), SYSTEM), etc].concat();
    let mut devices =
        [within(root(), DEVICES), entries("/dev", |name| name.starts_with(b"nvidia"))].concat();
    let mut settings = [GRAPHICS.paths(), users_libraries()].concat();
    if needs.display == Some(DisplayServer::X11) {
        settings.extend(X11.paths());
    }
    if needs.sound {
        system.push("/proc/asound".into());
        devices.push("/dev/snd".into());
        settings.extend(SOUND.paths().into_iter().chain(prepare_pulse_folder()));
    }
    settings.retain(|path| spares_home(path));
    // A rule names an inode. procfs and 9p make a new one for a name that has left the cache, unless it is open.
    let in_procfs = system.iter().filter(|path| path.starts_with("/proc"));
    let hold = |path| File::options().read(true).custom_flags(libc::O_PATH).open(path);
    in_procfs.chain(&settings).map(hold).for_each(std::mem::forget);

    let reading = AccessFs::ReadFile | AccessFs::ReadDir;
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(system.iter().chain(&settings), reading))?
        .add_rules(path_beneath_rules(devices, reading | AccessFs::WriteFile | AccessFs::IoctlDev))?
        .restrict_self()?;
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}
