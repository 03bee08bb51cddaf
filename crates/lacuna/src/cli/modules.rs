//! `lacuna modules`: hands the kernel modules' source, which is embedded, to its install script.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result};
use lacuna_images::recipe::MODULES;

use super::options::ModulesCommand;

pub fn run(command: ModulesCommand) -> Result<u8> {
    // Root will run and compile it, so nobody else may write there, whatever the umask.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.and_then(|folder| MODULES.unpack(folder.path()).map(|()| folder));
    let folder = folder.context("cannot unpack the modules' source")?;
    let action = match command {
        ModulesCommand::Install => "install",
        ModulesCommand::Remove => "remove",
    };
    let script = folder.path().join("source/install.sh");
    Ok((!Command::new("sh").arg(script).arg(action).status()?.success()).into())
}
