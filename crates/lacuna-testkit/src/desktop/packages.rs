//! GNOME's and KDE's packages, which only the programs that a test starts here can see.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use lacuna_images::recipe::cache_folder;

use crate::{apart, native_sh};

/// Has `usr/` and `etc/`. What it lacks is downloaded first.
pub fn packages() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = cache_folder().unwrap().join("test-desktops");
        fs::create_dir_all(&folder).unwrap();
        native_sh(&folder, include_str!("../unpack-desktops.sh"));
        folder
    });
    &FOLDER
}

/// Like [`apart`], with those packages laid over `/usr`, and with `folder` as the home and the place of the session bus.
pub fn with_packages(folder: &Path, program: impl AsRef<OsStr>) -> Command {
    const ENTER: &str = r#"mount -t overlay -o "lowerdir=$0/usr:/usr" overlay /usr
        XDG_CONFIG_DIRS=$0/etc/xdg:/etc/xdg exec setpriv --inh-caps=-all --ambient-caps=-all "$@""#;
    let mut command = apart(folder, "unshare");
    command.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-ec", ENTER]);
    command.arg(packages()).arg(program).env("HOME", folder);
    for folder in ["CONFIG", "DATA", "STATE", "CACHE"] {
        command.env_remove(format!("XDG_{folder}_HOME"));
    }
    command.env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}/bus", folder.display()));
    command
}
