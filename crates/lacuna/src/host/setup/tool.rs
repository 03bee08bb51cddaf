//! Runs the system's own tools.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// An ordinary user's lacks the administrator's folders.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// It asks no questions, and what it prints goes to standard error.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", PATH).env("LC_ALL", "C").env("DEBIAN_FRONTEND", "noninteractive");
    command.current_dir("/").stdin(Stdio::null()).stdout(io::stderr());
    command
}

pub fn has_tool(name: &str) -> bool {
    PATH.split(':').any(|folder| Path::new(folder).join(name).is_file())
}

pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed; the lines above say why");
    Ok(())
}

/// Its output, if it succeeds. It is silent.
pub fn query(command: &mut Command) -> Option<String> {
    let output = command.stdout(Stdio::piped()).stderr(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

/// Applies changed rules to the devices that are there. A system that is not running has no udev.
pub fn reload_udev() -> Result<()> {
    if !Path::new("/run/udev/control").exists() {
        return Ok(());
    }
    run(tool("udevadm").args(["control", "--reload"]))?;
    for devices in ["--subsystem-match=misc", "--property-match=DEVTYPE=usb_device"] {
        run(tool("udevadm").args(["trigger", "--settle", "--action=change", devices]))?;
    }
    Ok(())
}
