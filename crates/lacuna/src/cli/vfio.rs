//! `lacuna vfio`: what root does before and after sessions with a device. It lasts until a reboot.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::User;
use serde::{Deserialize, Serialize};

use super::options::{PrepareOptions, VfioCommand};
use crate::config::HostPciAddress;
use crate::host::elevation::{self, RootCommand};
use crate::host::vfio::helper::{self, FOLDER, grant};
use crate::host::vfio::pci::{PciClass, VFIO_DRIVER};
use crate::host::{entries, read};
use crate::ui::message::{print, say};

/// What [`release`] undoes.
#[derive(Serialize, Deserialize)]
struct Record {
    driver: Option<String>,
    /// Of its group's node, if that existed.
    owner: Option<u32>,
    /// Lacuna made this virtual function, and it goes again.
    was_created: bool,
}

fn record_path(function: &HostPciAddress) -> PathBuf {
    Path::new(FOLDER).join(format!("{function}.json"))
}

pub fn run(command: &VfioCommand) -> Result<u8> {
    if !elevation::is_root() {
        let mut root = RootCommand::new("change the device's driver")?;
        root.command.args(std::env::args_os().skip(1));
        return root.run();
    }
    match command {
        VfioCommand::Prepare(options) => prepare(options)?,
        VfioCommand::Release { device } => {
            release(&find(device)?).map(|()| say("the host has the device again"))?
        }
        VfioCommand::Lend { function, user, force } => helper::serve(function, *user, *force)?,
    }
    Ok(0)
}

/// Finds a function by its address, or by the name of its network interface.
fn find(device: &str) -> Result<HostPciAddress> {
    let by_name =
        || HostPciAddress::behind(&Path::new("/sys/class/net").join(device).join("device"));
    let found = device.parse().ok().or_else(by_name);
    found.with_context(|| format!("{device} is neither a PCI address nor the interface of a PCI card; `lspci` lists the addresses"))
}

fn user_id(name: Option<&str>) -> Result<u32> {
    let Some(name) = name else {
        return Ok(elevation::invoking_user());
    };
    Ok(User::from_name(name)?.with_context(|| format!("there is no user {name}"))?.uid.as_raw())
}

fn prepare(options: &PrepareOptions) -> Result<()> {
    let (named, user) = (find(&options.device)?, user_id(options.user.as_deref())?);
    named.purpose().and(named.group_node())?;
    if !Path::new("/sys/bus/pci/drivers").join(VFIO_DRIVER).exists() {
        let loaded = Command::new("modprobe").arg(VFIO_DRIVER).status();
        ensure!(
            loaded.is_ok_and(|status| status.success()),
            "this kernel has no {VFIO_DRIVER} to load"
        );
    }
    fs::create_dir_all(FOLDER)?;
    fs::set_permissions(FOLDER, PermissionsExt::from_mode(0o755))?;
    let (function, was_created) =
        if options.vf { virtual_function(&named)? } else { (named, false) };
    ensure!(
        !record_path(&function).exists(),
        "{function} is prepared already; to start again, run `lacuna vfio release {function}`"
    );
    let record = Record { driver: function.driver(), owner: owner(&function), was_created };
    fs::write(record_path(&function), serde_json::to_vec(&record)?)?;
    hand_over(&function, user, options).inspect_err(|_| {
        if let Err(error) = undo(&function, &record) {
            say(&format!("the host does not have {function} back: {error:#}; run `lacuna vfio release {function}`"));
        }
    })?;
    let input = if options.switch { " --input usb" } else { "" };
    say(&format!(
        "ready for `lacuna run --vfio {function}{input}`; `lacuna vfio release {function}` undoes this"
    ));
    Ok(print(&format!("{function}\n"))?)
}

fn owner(function: &HostPciAddress) -> Option<u32> {
    Some(fs::metadata(function.group_node().ok()?).ok()?.uid())
}

fn hand_over(function: &HostPciAddress, user: u32, options: &PrepareOptions) -> Result<()> {
    let purpose = function.check()?;
    let is_users =
        |other: &HostPciAddress| record_path(other).exists() && owner(other) == Some(user);
    if let Some(other) =
        function.siblings().find(|it| it.driver().as_deref() == Some(VFIO_DRIVER) && !is_users(it))
    {
        bail!(
            "{function} shares its IOMMU group with {other}, which is set aside for someone else; unbind that first"
        );
    }
    let plugged = || {
        function.usb_devices().first().map(|it| format!("USB device {} is plugged into it", it.id))
    };
    let usage = function.usage().or_else(|| plugged().filter(|_| !options.switch));
    if let Some(usage) = usage.filter(|_| !options.force) {
        let other_way = if purpose == PciClass::Usb && !options.switch {
            ", and --switch leaves it with the host until a session asks"
        } else {
            ""
        };
        bail!("the host is using {function}: {usage}. --force takes it all the same{other_way}");
    }
    if !options.switch {
        return grant(function, user);
    }
    ensure!(
        purpose == PciClass::Usb,
        "--switch is for USB controllers, and {function} is a network card"
    );
    helper::start(function, user, options.force)
}

/// Returns a virtual function that nobody uses, and whether it was made for this.
fn virtual_function(card: &HostPciAddress) -> Result<(HostPciAddress, bool)> {
    let count = |name| read(card.file(name)).trim().parse::<u32>().unwrap_or(0);
    ensure!(
        count("sriov_totalvfs") > 0,
        "{card} has no virtual functions; it needs SR-IOV, also in the firmware's settings"
    );
    let is_first = count("sriov_numvfs") == 0;
    if is_first {
        say(
            "making a virtual function; the card's own link can drop for some seconds, now and at the release",
        );
        // The host's network manager would otherwise take it at once.
        let probes = read(card.file("sriov_drivers_autoprobe"));
        card.set("sriov_drivers_autoprobe", "0")?;
        card.set("sriov_numvfs", "1").and(card.set("sriov_drivers_autoprobe", &probes))?;
    }
    let all = (0..count("sriov_numvfs"))
        .filter_map(|index| HostPciAddress::behind(&card.file(&format!("virtfn{index}"))));
    // One with a driver and no interface here is in another namespace, or assigned.
    let is_idle =
        |it: &HostPciAddress| entries(it.file("net")).next().is_some() && it.usage().is_none();
    let mut free = all.filter(|it| it.driver().is_none() || is_idle(it));
    let function = free.next().with_context(|| {
        format!("each virtual function of {card} is taken; release them, and write a higher count to {}", card.file("sriov_numvfs").display())
    })?;
    Ok((function, is_first))
}

fn release(function: &HostPciAddress) -> Result<()> {
    let record = fs::read(record_path(function));
    let record = record
        .ok()
        .with_context(|| format!("`lacuna vfio prepare` has not prepared {function}"))?;
    ensure!(!function.is_open(), "a session has {function}; end it first");
    undo(function, &serde_json::from_slice(&record)?)
}

fn undo(function: &HostPciAddress, record: &Record) -> Result<()> {
    helper::stop(function)?;
    let _has_none = chown(function.group_node()?, record.owner.or(Some(0)), None);
    match &record.driver {
        _ if record.was_created => function.set("physfn/sriov_numvfs", "0")?,
        Some(driver) => function.bind(driver)?,
        None => function.unbind()?,
    }
    Ok(fs::remove_file(record_path(function))?)
}
