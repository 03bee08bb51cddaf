//! Without `lacuna_usb`, the kernel leaves a device with no driver when its session is killed. So a
//! small process outlives the session, and gives such devices back to the host's drivers.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::sysfs::AttachedUsb;

/// The monitor can outlive the warden by this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// Dropping it does the rebinder's work here. The monitor has ended by then.
pub struct UsbRebinder {
    process: Child,
    nodes: BTreeSet<String>,
}

impl UsbRebinder {
    /// Its name and its group keep it from a `pkill lacuna`, and from a kill of the shell's job.
    pub fn start() -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("usb-rebinder").arg("keep-usb").process_group(0);
        let process =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self {
            process: process.context("cannot start the rebinder of USB devices")?,
            nodes: BTreeSet::new(),
        })
    }

    pub fn add(&mut self, node: &str) {
        if self.nodes.insert(node.into()) {
            let _dead = self.process.stdin.as_mut().map(|pipe| writeln!(pipe, "{node}"));
        }
    }
}

impl Drop for UsbRebinder {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
        give_back(&mut self.nodes);
    }
}

/// Rebinds the host's drivers, and leaves in `nodes` the devices that a program still has.
fn give_back(nodes: &mut BTreeSet<String>) {
    let devices = AttachedUsb::all();
    nodes.retain(|node| {
        let Some(device) = devices.iter().find(|device| device.node == *node) else { return false };
        let drivers: Vec<_> = device.drivers().collect();
        if drivers.is_empty() {
            let _gone =
                File::options().read(true).write(true).open(node).map(lacuna_usb::give_back);
        }
        drivers.iter().any(|driver| driver == "usbfs")
    });
}

/// The rebinder's entry point. Its input names the nodes, and ends with the warden.
pub fn keep() -> Result<()> {
    rustix::thread::set_name(c"usb-rebinder")?;
    crate::host::cgroup::leave_for_own_scope();
    let mut nodes: BTreeSet<_> = io::stdin().lines().map_while(Result::ok).collect();
    let since = Instant::now();
    while !nodes.is_empty() && since.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(200));
        give_back(&mut nodes);
    }
    Ok(())
}
