//! What tests do outside the lab.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// The folder of the release binaries, which are brought up to date first.
pub fn release_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--release", "--locked", "--quiet"]).current_dir(workspace());
        // What Cargo sets for a test would make build scripts run again.
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
        {
            cargo.env_remove(name);
        }
        assert!(cargo.status().unwrap().success());
        let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
        workspace().join(target).join("release")
    });
    &FOLDER
}

/// Runs a script in `folder`, with `$TESTS` set to the `tests` folder, and returns its output.
pub fn native_sh(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]).current_dir(folder);
    let run = shell.env("TESTS", workspace().join("tests")).output().unwrap();
    assert!(run.status.success(), "{script}: {}", String::from_utf8_lossy(&run.stderr));
    String::from_utf8_lossy(&run.stdout).into_owned()
}

/// A command that finds none of the user's own displays, sound servers, cards and system bus.
pub fn apart(folder: &Path, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env("XDG_RUNTIME_DIR", folder)
        .env("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={}/system-bus", folder.display()))
        .env("LACUNA_BACKGROUND", "off")
        .env("ALSA_CONFIG_PATH", folder.join("alsa.conf"));
    command.env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY").env_remove("SWAYSOCK");
    command
}

pub fn lacuna_apart(folder: &Path) -> Command {
    apart(folder, release_folder().join("lacuna"))
}

/// Waits until something is so.
#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    crate::process::trace(what);
    crate::must(lacuna_verify::wait_until(what, || Ok(is_so())));
}
