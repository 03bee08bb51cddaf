//! The USB devices that are plugged into the host.

use std::fs::{self, File};
use std::path::PathBuf;

use lacuna_protocol::hardware::UsbSpeed;
use lacuna_usb::descriptors::Descriptors;
use rustix::fs::{Access, access};

use crate::config::UsbId;
use crate::host::{driver_of, entries, read};

pub const NODES: &str = "/dev/bus/usb";

/// A reason why copies of a device's data could stay on the host.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum UsbResidueRisk {
    /// No residue test has covered the controller's driver, which has this name.
    Controller(String),
    Captured,
}

pub struct AttachedUsb {
    /// Its folder in sysfs, with no link in it.
    pub path: PathBuf,
    /// It changes each time that the device is plugged in.
    pub node: String,
    pub id: UsbId,
    pub descriptors: Descriptors,
}

impl AttachedUsb {
    pub fn all() -> Vec<Self> {
        entries("/sys/bus/usb/devices")
            .filter_map(|link| Self::at(fs::canonicalize(link).ok()?))
            .collect()
    }

    fn at(path: PathBuf) -> Option<Self> {
        let value = |name| read(path.join(name)).trim().to_owned();
        let id = format!("{}:{}", value("idVendor"), value("idProduct")).parse().ok()?;
        let node = format!("{NODES}/{:0>3}/{:0>3}", value("busnum"), value("devnum"));
        let descriptors = Descriptors::read(File::open(path.join("descriptors")).ok()?).ok()?;
        Some(Self { path, node, id, descriptors })
    }

    pub fn is_root_hub(&self) -> bool {
        read(self.path.join("devpath")).trim() == "0"
    }

    /// The node of a new device appears before its configuration, and before its permissions.
    pub fn is_ready(&self) -> bool {
        access(&self.node, Access::READ_OK | Access::WRITE_OK).is_ok() && self.configuration() != 0
    }

    pub fn configuration(&self) -> u8 {
        read(self.path.join("bConfigurationValue")).trim().parse().unwrap_or(0)
    }

    pub fn speed(&self) -> UsbSpeed {
        match read(self.path.join("speed")).trim() {
            "1.5" => UsbSpeed::Low,
            "12" => UsbSpeed::Full,
            "480" => UsbSpeed::High,
            _ => UsbSpeed::Super,
        }
    }

    fn interfaces(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.path).filter(|it| it.join("bInterfaceNumber").exists())
    }

    /// The drivers that are bound to its interfaces.
    pub fn drivers(&self) -> impl Iterator<Item = String> {
        self.interfaces().filter_map(|interface| driver_of(&interface))
    }

    /// The kernel's driver for plain keyboards and mice only listens. Others set modes of their own.
    pub fn has_only_generic_drivers(&self) -> bool {
        let children = self.interfaces().flat_map(entries);
        let mut of_hid = children.filter(|it| it.join("report_descriptor").exists());
        self.drivers().all(|it| it == "usbhid")
            && of_hid.all(|it| driver_of(&it).is_none_or(|it| it == "hid-generic"))
    }

    pub fn doubts(&self) -> impl Iterator<Item = UsbResidueRisk> + use<> {
        let mut drivers = self.path.ancestors().filter_map(driver_of);
        let driver = drivers.find(|driver| driver != "usb").unwrap_or_default();
        let is_captured =
            read("/sys/module/usbmon/refcnt").trim().parse().is_ok_and(|it: u32| it > 0);
        let controller = (driver != "xhci_hcd").then_some(UsbResidueRisk::Controller(driver));
        controller.into_iter().chain(is_captured.then_some(UsbResidueRisk::Captured))
    }
}
