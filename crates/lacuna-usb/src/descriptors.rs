//! What a device says of itself, as usbfs and sysfs give it: its own descriptor, and then each
//! configuration's.

use std::io::{self, Read};

/// Eight configurations of the greatest size, which is as many as Linux takes.
const MAX_SIZE: u64 = 18 + 8 * 0xffff;

const DEVICE: u8 = 1;
const CONFIGURATION: u8 = 2;
const INTERFACE: u8 = 4;
const ENDPOINT: u8 = 5;
const HID_DESCRIPTOR: u8 = 0x21;

const HID_CLASS: u8 = 3;
const PRINTER_CLASS: u8 = 7;
const HUB_CLASS: u8 = 9;
const VENDOR_CLASS: u8 = 0xff;
const KEYBOARD: u8 = 1;
const MOUSE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Control,
    Isochronous,
    Bulk,
    Interrupt,
}

#[derive(Clone, Copy)]
pub struct EndpointDescriptor {
    pub address: u8,
    pub kind: Kind,
    pub packet: usize,
}

/// One of the ways in which an interface can be set.
pub struct Setting {
    pub configuration: u8,
    pub interface: u8,
    pub alternate: u8,
    class: u8,
    protocol: u8,
    /// Of its HID report descriptor.
    pub report_len: u16,
    pub endpoints: Vec<EndpointDescriptor>,
}

#[derive(Default)]
pub struct Descriptors {
    class: u8,
    pub vendor: u16,
    pub settings: Vec<Setting>,
}

impl Setting {
    pub fn is_hid(&self) -> bool {
        self.class == HID_CLASS
    }

    pub fn is_boot_keyboard(&self) -> bool {
        self.is_hid() && self.protocol == KEYBOARD
    }
}

impl Descriptors {
    pub fn read(file: impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        file.take(MAX_SIZE).read_to_end(&mut bytes)?;
        Ok(Self::parse(&bytes))
    }

    /// It keeps what comes before any damage, as Linux does.
    fn parse(mut bytes: &[u8]) -> Self {
        let mut parsed = Self::default();
        let mut configuration = 0;
        while let [len @ 2..=255, ..] = *bytes
            && let Some((descriptor, rest)) = bytes.split_at_checked(len.into())
        {
            bytes = rest;
            match (descriptor, parsed.settings.last_mut()) {
                (&[_, DEVICE, _, _, class, _, _, _, low, high, ..], None) => {
                    (parsed.class, parsed.vendor) = (class, u16::from_le_bytes([low, high]))
                }
                (&[_, CONFIGURATION, _, _, _, value, ..], _) => configuration = value,
                (&[_, INTERFACE, interface, alternate, _, class, _, protocol, ..], _) => {
                    parsed.settings.push(Setting {
                        configuration,
                        interface,
                        alternate,
                        class,
                        protocol,
                        report_len: 0,
                        endpoints: Vec::new(),
                    });
                }
                (&[_, HID_DESCRIPTOR, _, _, _, _, _, low, high, ..], Some(setting)) => {
                    setting.report_len = u16::from_le_bytes([low, high]);
                }
                (&[_, ENDPOINT, address, attributes, low, high, ..], Some(setting)) => {
                    let kinds = [Kind::Control, Kind::Isochronous, Kind::Bulk, Kind::Interrupt];
                    let packet = usize::from(u16::from_le_bytes([low, high]) & 0x7ff);
                    let kind = kinds[usize::from(attributes & 3)];
                    setting.endpoints.push(EndpointDescriptor { address, kind, packet });
                }
                _ => {}
            }
        }
        parsed
    }

    /// Each interface of that configuration, as it starts.
    pub fn interfaces(&self, configuration: u8) -> impl Iterator<Item = &Setting> {
        self.settings
            .iter()
            .filter(move |it| it.configuration == configuration && it.alternate == 0)
    }

    /// Whether a control request is for an interface or an endpoint that exists. The kernel would write
    /// any other number into its log.
    pub fn has_recipient(&self, configuration: u8, setup: [u8; 8]) -> bool {
        const VENDORS: u8 = 0x40;
        let [kind, request, value, _, index, index_high, ..] = setup;
        let mut settings = self.settings.iter().filter(|it| it.configuration == configuration);
        let is_printers = |it: &Setting| {
            (it.class, it.interface, it.alternate) == (PRINTER_CLASS, index_high, index)
        };
        match ([kind, request], kind & 0x1f) {
            _ if kind & 0x60 == VENDORS => true,
            ([0xa1, 0], _) if settings.clone().any(is_printers) => true,
            ([0x01, 11], _) => settings.any(|it| (it.interface, it.alternate) == (index, value)),
            (_, 1) => settings.any(|it| it.interface == index),
            (_, 2) => {
                index & 0x7f == 0
                    || settings.flat_map(|it| &it.endpoints).any(|it| it.address == index)
            }
            _ => true,
        }
    }

    pub fn is_hub(&self) -> bool {
        self.class == HUB_CLASS
    }

    pub fn is_isochronous(&self) -> bool {
        let mut endpoints = self.settings.iter().flat_map(|setting| &setting.endpoints);
        endpoints.any(|endpoint| endpoint.kind == Kind::Isochronous)
    }

    /// A keyboard or a mouse, and not also a disk, a card reader or the like.
    pub fn is_input(&self) -> bool {
        let is_pointer = |it: &Setting| it.is_hid() && it.protocol == MOUSE;
        self.settings.iter().any(|it| it.is_boot_keyboard() || is_pointer(it))
            && self.settings.iter().all(|it| [HID_CLASS, VENDOR_CLASS].contains(&it.class))
            && !self.is_isochronous()
    }

    pub fn is_keyboard(&self) -> bool {
        self.is_input() && self.settings.iter().any(Setting::is_boot_keyboard)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{any, proptest};

    use super::*;

    fn device(class: u8, protocol: u8, attributes: u8) -> Vec<u8> {
        [
            &[18, DEVICE, 0, 2, 0, 0, 0, 64, 1, 0, 2, 0, 0, 1, 0, 0, 0, 1][..],
            &[9, CONFIGURATION, 34, 0, 1, 7, 0, 0xa0, 50],
            &[9, INTERFACE, 3, 0, 1, class, 1, protocol, 0],
            &[9, HID_DESCRIPTOR, 0x11, 1, 0, 1, 0x22, 63, 0],
            &[7, ENDPOINT, 0x81, attributes, 8, 0, 10],
        ]
        .concat()
    }

    #[test]
    fn a_keyboard_has_its_interface_its_endpoint_and_its_report() {
        let parsed = Descriptors::parse(&device(HID_CLASS, KEYBOARD, 3));
        let [setting] = parsed.interfaces(7).collect::<Vec<_>>()[..] else { unreachable!() };
        let EndpointDescriptor { address, kind, packet } = setting.endpoints[0];
        assert_eq!((setting.interface, setting.report_len), (3, 63));
        assert_eq!((address, kind, packet), (0x81, Kind::Interrupt, 8));
        assert!(parsed.is_keyboard() && !parsed.is_isochronous());
    }

    #[test]
    fn a_keyboard_that_is_also_a_card_reader_or_a_microphone_is_no_input_device() {
        let with_reader =
            [device(HID_CLASS, KEYBOARD, 3), vec![9, INTERFACE, 4, 0, 0, 11, 0, 0, 0]];
        assert!(!Descriptors::parse(&with_reader.concat()).is_input());
        let streaming = Descriptors::parse(&device(HID_CLASS, KEYBOARD, 1));
        assert!(streaming.is_isochronous() && !streaming.is_input());
        let mouse = Descriptors::parse(&device(HID_CLASS, MOUSE, 3));
        assert!(mouse.is_input() && !mouse.is_keyboard());
    }

    #[test]
    fn a_request_for_what_the_device_lacks_has_no_recipient() {
        let parsed = Descriptors::parse(&device(HID_CLASS, KEYBOARD, 3));
        let has = |[kind, request, value, index]: [u8; 4]| {
            parsed.has_recipient(7, [kind, request, value, 0, index, 0, 0, 0])
        };
        assert_eq!(
            [[0x21, 9, 0, 3], [0x02, 1, 0, 0x81], [0x01, 11, 0, 3], [0x41, 9, 0, 50]].map(has),
            [true; 4]
        );
        assert_eq!(
            [[0x21, 9, 0, 4], [0x02, 1, 0, 0x01], [0x01, 11, 1, 3], [0xa1, 0, 0, 0]].map(has),
            [false; 4]
        );
    }

    proptest! {
        #[test]
        fn damage_keeps_what_came_before_it(junk in vec(any::<u8>(), 0..200), cut in 36..52_usize) {
            let bytes = [&device(HID_CLASS, KEYBOARD, 3)[..cut], &junk].concat();
            let parsed = Descriptors::parse(&bytes);
            assert!(parsed.settings[0].is_boot_keyboard() && parsed.settings.len() <= bytes.len() / 8);
        }
    }
}
