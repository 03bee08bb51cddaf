//! The USB devices that are plugged into the host.

use std::fmt;
use std::fs::{self, File};
use std::path::PathBuf;
use std::str::FromStr;

use lacuna_protocol::hardware::Speed;
use lacuna_usb::descriptors::Descriptors;
use rustix::fs::{Access, access};

use crate::host::{driver_of, entries, read};

pub const NODES: &str = "/dev/bus/usb";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Id {
    pub vendor: u16,
    pub product: u16,
}

/// A reason why copies of a device's data could stay on the host.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// No residue test has covered the controller's driver, which has this name.
    Controller(String),
    Captured,
}

pub struct Attached {
    /// Its folder in sysfs, with no link in it.
    pub path: PathBuf,
    /// It changes each time that the device is plugged in.
    pub node: String,
    pub id: Id,
    pub descriptors: Descriptors,
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number =
            |digits: &str| u16::from_str_radix(digits.trim().trim_start_matches("0x"), 16).ok();
        let text = text.to_lowercase();
        let id =
            text.split_once(':').and_then(|(vendor, product)| number(vendor).zip(number(product)));
        let (vendor, product) =
            id.ok_or("give the vendor and the product as `lsusb` shows them, such as 1050:0407")?;
        Ok(Self { vendor, product })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:04x}:{:04x}", self.vendor, self.product)
    }
}

impl Attached {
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

    pub fn speed(&self) -> Speed {
        match read(self.path.join("speed")).trim() {
            "1.5" => Speed::Low,
            "12" => Speed::Full,
            "480" => Speed::High,
            _ => Speed::Super,
        }
    }

    /// Of the interfaces that have one.
    pub fn drivers(&self) -> impl Iterator<Item = String> {
        let interfaces = entries(&self.path).filter(|it| it.join("bInterfaceNumber").exists());
        interfaces.filter_map(|interface| driver_of(&interface))
    }

    /// The kernel's driver for plain keyboards and mice only listens. Others set modes of their own.
    pub fn has_only_generic_drivers(&self) -> bool {
        let children =
            entries(&self.path).filter(|it| it.join("bInterfaceNumber").exists()).flat_map(entries);
        let mut of_hid = children.filter(|it| it.join("report_descriptor").exists());
        self.drivers().all(|it| it == "usbhid")
            && of_hid.all(|it| driver_of(&it).is_none_or(|it| it == "hid-generic"))
    }

    pub fn doubts(&self) -> impl Iterator<Item = Doubt> + use<> {
        let mut drivers = self.path.ancestors().filter_map(driver_of);
        let driver = drivers.find(|driver| driver != "usb").unwrap_or_default();
        let is_captured =
            read("/sys/module/usbmon/refcnt").trim().parse().is_ok_and(|it: u32| it > 0);
        let controller = (driver != "xhci_hcd").then_some(Doubt::Controller(driver));
        controller.into_iter().chain(is_captured.then_some(Doubt::Captured))
    }
}

#[cfg(test)]
mod tests {
    use super::Id;

    #[test]
    fn an_id_is_read_as_people_write_it() {
        for text in ["046d:c52b", "46D:C52B", "0x046d:0XC52b", " 046d : c52b "] {
            assert_eq!(text.parse::<Id>().unwrap().to_string(), "046d:c52b");
        }
        for text in ["046d", "046d:", "046d:c52b:1", "1046d:c52b", "001.004"] {
            assert!(text.parse::<Id>().is_err(), "{text}");
        }
    }
}
