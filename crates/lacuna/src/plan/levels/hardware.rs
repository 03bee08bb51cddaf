//! The levels of USB devices that are passed through, and of assigned PCI functions.

use super::{Channel, ChannelLevel, Level, as_safe_as_memory, finding};
use crate::host::usb::UsbRoute;
use crate::host::usb::sysfs::UsbResidueRisk;
use crate::host::vfio::AssignablePci;
use crate::host::vfio::pci::PciClass;

const STICK: &str = "A stick keeps what the guest writes to it, and the host may mount and read one that it gets back: unplug it first.";
const MEANWHILE: &str =
    "That holds while the window's title says that the session has the keyboard.";
const LOAD_MODULE: &str = "Sealed keys need the kernel module lacuna_usb: run `lacuna setup`.";

fn doubted(channel: Channel, route: &UsbRoute) -> Option<ChannelLevel> {
    let explain = |doubt: &UsbResidueRisk| match doubt {
        UsbResidueRisk::Controller(driver) => (
            format!(
                "The USB controller's driver, {driver}, gets the data in clear, and no residue test has covered it."
            ),
            "Use a port of an xHCI controller, as every USB 3 port is.",
        ),
        UsbResidueRisk::Captured => (
            "A program is capturing USB traffic through usbmon.".into(),
            "Stop that program, such as Wireshark.",
        ),
    };
    let (reasons, fixes): (Vec<String>, Vec<_>) = route.doubts.iter().map(explain).unzip();
    (!reasons.is_empty()).then(|| finding(channel, Level::Exposed, &[&reasons.join(" ")], &fixes))
}

pub fn passed_input(route: &UsbRoute, memory: Level) -> ChannelLevel {
    doubted(Channel::Input, route).unwrap_or_else(|| match route.has_module {
        true => as_safe_as_memory(
            Channel::Input,
            memory,
            &format!("The kernel module encrypts each report of the USB keyboard and mouse in place of the host's drivers, and zeroes it. Its key is no safer than memory. {MEANWHILE}"),
        ),
        false => finding(
            Channel::Input,
            memory.min(Level::Scrubbed),
            &[
                "The USB controller writes each report into a buffer that Lacuna zeroes at once. If the monitor is killed, the kernel frees it unwiped, with the last report. A capture through usbmon that begins later gets every key.",
                MEANWHILE,
            ],
            &[LOAD_MODULE],
        ),
    })
}

pub fn passed_devices(route: &UsbRoute, memory: Level) -> ChannelLevel {
    doubted(Channel::Usb, route).unwrap_or_else(|| {
        finding(
            Channel::Usb,
            memory.min(Level::Scrubbed),
            &["The data of a USB device lies in buffers that Lacuna zeroes after each transfer. If the \
               monitor is killed, the kernel frees them unwiped. The controller's rings keep the sizes \
               of the last transfers, and the 8-byte headers of control requests. A capture through \
               usbmon that begins later gets everything.", STICK],
            &["For sealed, assign a whole USB controller with --vfio."],
        )
    })
}

pub fn channel_of(device: &AssignablePci) -> Channel {
    match device.purpose {
        PciClass::Network => Channel::Network,
        PciClass::Usb => Channel::Usb,
    }
}

pub fn assigned(channel: Channel, device: &AssignablePci, memory: Level) -> ChannelLevel {
    let function = &device.function;
    if !device.can_reset {
        return finding(
            channel,
            Level::Exposed,
            &[&format!(
                "{function} has no reset, so it keeps its state and its buffers for the host's driver to read."
            )],
            &["Power the host off afterwards, or use a card in a slot of its own."],
        );
    }
    if device.purpose == PciClass::Network && device.parent_driver.as_deref() != Some("igb") {
        return finding(
            channel,
            Level::Exposed,
            &[&format!(
                "No residue test has covered {function}. Its card, or the host's driver for that, may keep frames or addresses."
            )],
            &["Use a virtual function of a card that igb drives, or --net wireguard:FILE."],
        );
    }
    if let Some(interface) = &device.promiscuous_parent {
        return finding(
            channel,
            Level::Exposed,
            &[&format!(
                "{interface} is promiscuous, so the host can get the frames of its virtual function {function}."
            )],
            &[&format!("Stop any capture on {interface}, and take it out of any bridge.")],
        );
    }
    let beside = match device.purpose {
        PciClass::Network => {
            "Broadcasts and multicasts reach the host's own interfaces on that network, and so can all frames if the card is made promiscuous later. Its driver keeps the guest's MAC address, and hashes of its multicast groups."
        }
        PciClass::Usb if channel == Channel::Input => &format!(
            "{MEANWHILE} The guest can end that at any time, and so does the watchdog while its agent is silent, as in a boot menu."
        ),
        PciClass::Usb => STICK,
    };
    let reason = format!(
        "{function} reads and writes only the session's memory, and is no safer than that. The kernel resets it before and after, even after a kill. {beside}"
    );
    as_safe_as_memory(channel, memory, &reason)
}

#[cfg(test)]
mod tests {
    use Level::{Exposed, Scrubbed, Sealed};

    use super::*;

    #[test]
    fn only_reports_through_the_module_are_sealed_and_a_doubt_exposes_all() {
        let levels = |has_module, doubts: &[UsbResidueRisk], memory| {
            let route = UsbRoute { has_module, doubts: doubts.into() };
            [passed_input(&route, memory).level, passed_devices(&route, memory).level]
        };
        assert_eq!(levels(true, &[], Sealed), [Sealed, Scrubbed]);
        assert_eq!(levels(false, &[], Sealed), [Scrubbed; 2]);
        assert_eq!(levels(false, &[], Exposed), [Exposed; 2]);
        assert_eq!(levels(true, &[UsbResidueRisk::Captured], Sealed), [Exposed; 2]);
        assert_eq!(
            levels(true, &[UsbResidueRisk::Controller("vhci_hcd".into())], Sealed),
            [Exposed; 2]
        );
    }

    #[test]
    fn an_assigned_device_is_as_safe_as_memory_only_if_it_has_a_reset() {
        let level = |can_reset, memory| {
            let function = "ffff:ff:1f.7".parse().unwrap();
            let device = AssignablePci {
                function,
                purpose: PciClass::Usb,
                can_reset,
                is_lent: false,
                parent_driver: None,
                promiscuous_parent: None,
            };
            assigned(Channel::Usb, &device, memory).level
        };
        assert_eq!(
            [level(true, Sealed), level(true, Scrubbed), level(false, Sealed)],
            [Sealed, Scrubbed, Exposed]
        );
    }
}
