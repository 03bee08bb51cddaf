//! Checks the PCI functions that a session is to have, and prepares them.

pub mod helper;
pub mod pci;

use std::fs::File;
use std::io::ErrorKind;

use anyhow::{Result, bail, ensure};
use lacuna_protocol::hardware::PciDevice;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use self::pci::{PciClass, VFIO_DRIVER};
use crate::config::{DataSize, HostPciAddress};

/// A function that a session can be given.
#[derive(Clone)]
pub struct AssignablePci {
    pub function: HostPciAddress,
    pub purpose: PciClass,
    pub can_reset: bool,
    /// The host has it, and a [`helper`] hands it over on request.
    pub is_lent: bool,
    /// For a virtual function: the driver of its card, and the card's interface if that is promiscuous.
    pub parent_driver: Option<String>,
    pub promiscuous_parent: Option<String>,
}

impl AssignablePci {
    /// Refuses, with the fix, a function that cannot be assigned now.
    pub fn check(function: &HostPciAddress) -> Result<Self> {
        let purpose = function.check()?;
        let is_lent = helper::serves(function)?;
        if !is_lent {
            check_access(function)?;
        }
        Ok(Self {
            function: function.clone(),
            purpose,
            can_reset: function.can_reset(),
            is_lent,
            parent_driver: function.parent_driver(),
            promiscuous_parent: function.promiscuous_parent(),
        })
    }

    pub fn for_monitor(&self) -> PciDevice {
        PciDevice { address: self.function.to_string(), must_reset: self.can_reset }
    }
}

fn check_access(function: &HostPciAddress) -> Result<()> {
    let fix = format!("run `lacuna vfio prepare {function}`");
    match function.driver() {
        Some(driver) if driver == VFIO_DRIVER => {}
        Some(driver) => bail!("the host's driver {driver} has {function}; {fix}"),
        None => bail!("{function} is not bound to {VFIO_DRIVER}; {fix}"),
    }
    match File::options().read(true).write(true).open(function.group_node()?) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {
            bail!("another session or virtual machine has {function}")
        }
        Err(error) => bail!("you may not use {function} ({error}); {fix}"),
    }
}

/// VFIO locks all of the guest's RAM. It comes before the monitor starts, which inherits the limit.
pub fn allow_locking(memory: DataSize) -> Result<()> {
    /// For the keys' own pages.
    const SPARE_MIB: u64 = 1;
    let most = getrlimit(Resource::Memlock).maximum;
    setrlimit(Resource::Memlock, Rlimit { current: most, maximum: most })?;
    let needed = DataSize { mib: memory.mib + SPARE_MIB }.bytes();
    ensure!(
        most.is_none_or(|most| most >= needed)
            || capabilities(None)?.effective.contains(CapabilitySet::IPC_LOCK),
        "--vfio locks the guest's {memory} of RAM, and you may lock only {}; run `sudo prlimit --pid $$ --memlock={needed}` for this shell, or raise memlock in /etc/security/limits.conf and log in again",
        DataSize { mib: most.unwrap_or(0) >> 20 }
    );
    Ok(())
}
