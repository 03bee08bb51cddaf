//! What only `lacuna exec` needs: a system that is made of the host's own files.

pub mod descriptors;
mod dhcp;
pub mod display;
mod drivers;
pub mod init;
mod network;
mod resizing;
mod services;

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::Arc;

use lacuna_guest::layout::DriverGroup;
use lacuna_guest::messages::AgentCommand;
use lacuna_guest::token::{MODULE, MODULE_PATH};

use crate::account::Account;
use crate::monitor::Monitor;
use crate::{cgroup, during};

/// How the first process starts the rest of the agent.
pub const SERVE: &str = "serve-exec";
const KIT: &str = "/run/lacuna/kit";
const AGENT: &str = lacuna_guest::descriptors::AGENT_PATH;
/// The overlay's layers, which only root can reach.
pub const LOWER: &str = "/run/lacuna/layers/host";
pub const UPPER: &str = "/run/lacuna/layers/scratch/upper";
/// The overlay's own folder, beside [`UPPER`].
pub const WORK: &str = "work";

/// The guest's `asound.conf`. The host's own would name the host's sound server.
const ALSA: &str =
    "pcm.!default { type plug; slave.pcm \"hw:0\" }\nctl.!default { type hw; card 0 }\n";

/// The real one cannot read its rules, which are root's on the host.
const SUDO: &str = "/usr/bin/sudo";

/// Takes the user's environment from the monitor, and sets up their folders, sound, tokens, network and display.
pub fn set_up(monitor: &Arc<Monitor>, has_network: bool) -> io::Result<Account> {
    let AgentCommand::Configure(environment) = monitor.next_command()? else {
        return Err(io::Error::other("the monitor's commands came out of turn"));
    };
    let mut account = Account(*environment);
    rustix::system::sethostname(account.0.host_name.as_bytes())?;
    // Any of these folders may be hidden from the session, or lie under /run. Most programs can do without, so a
    // failure is only reported.
    for folder in [account.home(), account.runtime_folder(), account.0.folder.clone().into()] {
        let made = make_folder(&folder, &account).map_err(during(folder.display()));
        let _ = made.inspect_err(crate::report_error);
    }
    let has_sound = drivers::load(KIT, DriverGroup::Sound)?;
    if has_sound {
        replace("/etc/asound.conf", ALSA)?;
        give_devices(&account, "/dev/snd");
    }
    if account.variable("SSH_AUTH_SOCK").is_some() {
        link_to_kit(MODULE, MODULE_PATH)?;
        replace("/etc/pkcs11/modules/lacuna.module", &format!("module: {MODULE_PATH}\n"))?;
    }
    if Path::new(SUDO).exists() {
        replace(SUDO, include_str!("../../../sudo.sh"))?;
        fs::set_permissions(SUDO, Permissions::from_mode(0o755))?;
    }
    let _no_memory_cgroup =
        cgroup::create().map_err(during("limiting memory")).inspect_err(crate::report_error);
    network::start(has_network)?;
    if let Some(layout) = account.0.display.take() {
        display::serve(display::listen(&mut account)?, layout, &account, monitor);
    }
    let _goes_on = services::offer(&mut account, has_sound).inspect_err(crate::report_error);
    Ok(account)
}

fn link_to_kit(name: &str, link: &str) -> io::Result<()> {
    fs::create_dir_all(Path::new(link).with_file_name(""))?;
    let _absent = fs::remove_file(link);
    symlink(Path::new(KIT).join(name), link)
}

/// Makes the folder and its parents. A link on the way may lead to a hidden folder, which is then made too.
fn make_folder(path: &Path, account: &Account) -> io::Result<()> {
    let (false, Some(parent)) = (path.try_exists()?, path.parent()) else { return Ok(()) };
    make_folder(parent, account)?;
    match fs::read_link(path) {
        Ok(target) => make_folder(&parent.join(target), account),
        Err(_) => DirBuilder::new().mode(0o700).create(path).and_then(|()| account.give(path)),
    }
}

fn give_devices(account: &Account, folder: &str) {
    let devices = fs::read_dir(folder).into_iter().flatten().flatten();
    devices.for_each(|entry| drop(account.give(&entry.path())));
}

/// Replaces a file by a rename, since the host's may be a link into its `/run`.
fn replace(path: &str, text: &str) -> io::Result<()> {
    let write = || {
        let new = Path::new(path).with_extension("new");
        fs::create_dir_all(new.with_file_name(""))?;
        fs::write(&new, text)?;
        fs::set_permissions(&new, Permissions::from_mode(0o644))?;
        fs::rename(new, path)
    };
    write().map_err(during(path))
}
