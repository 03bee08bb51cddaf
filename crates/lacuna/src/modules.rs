//! `lacuna modules`: hands the kernel modules' source, which is embedded here, to its install script.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::options::ModulesCommand;

macro_rules! sources {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("../../../kernel-patches/", $name)))),+]
    };
}

const SOURCES: &[(&str, &str)] = sources![
    "70-lacuna.rules",
    "Kbuild",
    "LICENSE",
    "README.md",
    "core/base.c",
    "core/channels.c",
    "core/context.c",
    "core/core.h",
    "core/cpu_stacks.c",
    "core/device.c",
    "core/faults.c",
    "core/memory.c",
    "core/session.c",
    "core/sharing.c",
    "core/threads.c",
    "core/vm.c",
    "dkms.conf",
    "include/lacuna.h",
    "include/lacuna_uapi.h",
    "install.sh",
    "modules-load.conf",
    "net/ioctls.c",
    "net/net.h",
    "net/ports.c",
    "net/receive.c",
    "net/send.c",
    "net/wires.c",
    "snd/ioctls.c",
    "snd/ring.c",
    "snd/ring.h",
    "snd/voices.c",
    "snd/voices.h",
    "swap/shrinker.c",
    "swap/store.c",
    "swap/store.h",
    "usb/ioctls.c",
    "usb/loans.c",
    "usb/readers.c",
    "usb/usb.h",
];

pub fn run(command: ModulesCommand) -> Result<u8> {
    // Root will run and compile it, so nobody else may write there, whatever the umask.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.context("cannot unpack the modules' source")?;
    for (name, text) in SOURCES {
        let path = folder.path().join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)?;
    }
    let action = match command {
        ModulesCommand::Install => "install",
        ModulesCommand::Remove => "remove",
    };
    let status = Command::new("sh").arg(folder.path().join("install.sh")).arg(action).status()?;
    Ok((!status.success()).into())
}

#[cfg(test)]
mod tests {
    use lacuna_lab::{native_sh, workspace};

    use super::SOURCES;

    #[test]
    fn every_file_is_embedded() {
        let found = native_sh(
            &workspace().join("kernel-patches"),
            "find . -type f -printf '%P\n' | LC_ALL=C sort",
        );
        assert!(found.lines().eq(SOURCES.iter().map(|(name, _)| *name)), "{found}");
    }

    #[test]
    fn dkms_and_the_header_have_this_builds_versions() {
        let has = |line: String| SOURCES.iter().any(|(_, text)| text.lines().any(|it| it == line));
        assert!(has(format!("PACKAGE_VERSION={}", env!("CARGO_PKG_VERSION"))));
        let interface = lacuna_erase::module::INTERFACE_VERSION;
        assert!(has(format!("#define LACUNA_INTERFACE_VERSION {interface}")));
    }
}
