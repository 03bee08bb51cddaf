//! The host's USB and PCI devices that a session is to have.

use std::fmt;
use std::str::FromStr;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct HardwareOptions {
    /// Where the guest's keys and pointer come from [default: private where the kernel modules allow, or window]
    #[arg(long, ignore_case = true)]
    pub input: Option<Input>,
    /// Give the session each USB device with this ID, as `lsusb` shows it; can be repeated
    #[arg(long, value_name = "VID:PID")]
    pub usb: Vec<UsbId>,
    /// Give the session a network card, a virtual function or a USB controller (see `lacuna vfio`); can be repeated
    #[arg(long, value_name = "PCI-ADDRESS")]
    pub vfio: Vec<HostPciAddress>,
}

impl HardwareOptions {
    pub fn has_usb_input(&self) -> bool {
        self.input == Some(Input::Usb)
    }

    pub fn is_empty(&self) -> bool {
        !self.has_usb_input() && self.usb.is_empty() && self.vfio.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Input {
    /// The window's keyboard and pointer, which the host sees first
    Window,
    /// This computer's own, through the kernel modules; Left Ctrl + Left Alt hands them over and back
    Private,
    /// The USB keyboard and mouse, which Left Ctrl + Left Alt hands over and back
    Usb,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsbId {
    pub vendor: u16,
    pub product: u16,
}

impl FromStr for UsbId {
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

impl fmt::Display for UsbId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:04x}:{:04x}", self.vendor, self.product)
    }
}

/// As sysfs spells it, such as `0000:03:10.0`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPciAddress(String);

impl FromStr for HostPciAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (rest, function) = text.trim().rsplit_once('.').unwrap_or_default();
        let numbers =
            rest.split(':').chain([function]).map(|digits| u32::from_str_radix(digits, 16).ok());
        let (domain, bus, slot, function) = match numbers.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[bus, slot, function]) => (0, bus, slot, function),
            Some(&[domain, bus, slot, function]) => (domain, bus, slot, function),
            _ => return Err("give an address as `lspci` shows it, such as 03:10.0"),
        };
        Ok(Self(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")))
    }
}

impl fmt::Display for HostPciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_as_people_write_it() {
        for text in ["046d:c52b", "46D:C52B", "0x046d:0XC52b", " 046d : c52b "] {
            assert_eq!(text.parse::<UsbId>().unwrap().to_string(), "046d:c52b");
        }
        for text in ["046d", "046d:", "046d:c52b:1", "1046d:c52b", "001.004"] {
            assert!(text.parse::<UsbId>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_is_read_as_people_write_it_and_is_never_a_path() {
        for text in ["0000:0a:10.1", "0A:10.1", " a:10.1 "] {
            assert_eq!(text.parse::<HostPciAddress>().unwrap().to_string(), "0000:0a:10.1");
        }
        for text in ["eth0", "0a:10", "10.1", "../0a:10.1", "0:0:0a:10.1", ""] {
            assert!(text.parse::<HostPciAddress>().is_err(), "{text}");
        }
    }
}
