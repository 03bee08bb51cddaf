//! USB devices that the monitor emulates itself. They keep nothing that a checkpoint would need.

mod keyboard;
mod stick;
mod tablet;

use std::time::Instant;

pub(crate) use self::keyboard::{KeyReports, UsbKeyboard};
pub use self::stick::UsbStick;
pub(crate) use self::tablet::UsbTablet;

const INTERRUPT_IN: u8 = 0x81;
const HID: u8 = 0x03;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferStatus {
    Done,
    Stalled,
    /// The device sent more than was asked for.
    Babbled,
    Failed,
}

/// A device with one configuration, of one interface.
pub trait UsbDevice: Send {
    fn describe(&self) -> UsbDescription;

    /// Answers a request of its class. With `None`, the control endpoint stalls.
    fn control(&mut self, request: u8) -> Option<Vec<u8>>;

    /// `data` is what the guest sends, or room that is cut to what the guest gets. With `None`, the transfer waits.
    fn transfer(&mut self, endpoint: u8, data: &mut Vec<u8>) -> Option<TransferStatus>;

    /// When a transfer that waits is to be tried again, if the doorbell will not say.
    fn due(&self) -> Option<Instant> {
        None
    }

    /// Zeroes what it holds of the guest's data.
    fn reset(&mut self);
}

pub struct UsbDescription {
    product_id: u16,
    name: &'static str,
    /// The interface's class, subclass and protocol.
    class: [u8; 3],
    /// A HID's, which has one interrupt endpoint. Any other device has two bulk endpoints.
    report_descriptor: &'static [u8],
}

/// Puts a descriptor's length and type before it.
fn descriptor(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[(body.len() + 2).to_le_bytes()[0], kind], &body[..]].concat()
}

impl UsbDescription {
    fn hid(&self) -> Vec<u8> {
        descriptor(
            0x21,
            &[&[0x11, 0x01, 0, 1, 0x22], &self.report_descriptor.len().to_le_bytes()[..2]],
        )
    }

    fn configuration(&self) -> Vec<u8> {
        const SELF_POWERED: u8 = 0xc0;
        // Each has an address, a type, its largest packet, and an interval. The interrupt's is 4 ms.
        let (count, rest) = match self.class[0] {
            HID => (1, [self.hid(), descriptor(5, &[&[INTERRUPT_IN, 3, 8, 0, 6]])]),
            _ => (2, [0x81, 0x02].map(|address| descriptor(5, &[&[address, 2, 0, 2, 0]]))),
        };
        let interface =
            [descriptor(4, &[&[0, 0, count], &self.class, &[0]]), rest.concat()].concat();
        let total = (9 + interface.len()).to_le_bytes();
        [descriptor(2, &[&total[..2], &[1, 1, 0, SELF_POWERED, 0]]), interface].concat()
    }

    fn descriptor(&self, kind: u8, index: u8) -> Option<Vec<u8>> {
        /// USB 2.0, with the class in its interface, and control packets of 64 bytes.
        const VERSION_TO_PACKET_SIZE: &[u8] = &[0, 2, 0, 0, 0, 64];
        /// pid.codes' vendor, whose first products are for anyone's private use.
        const VENDOR: u16 = 0x1209;
        let text = |text: &str| {
            descriptor(3, &[&Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))])
        };
        let ids = [VENDOR, self.product_id, 0x0100].map(u16::to_le_bytes);
        Some(match (kind, index) {
            (1, _) => descriptor(1, &[VERSION_TO_PACKET_SIZE, ids.as_flattened(), &[1, 2, 3, 1]]),
            (2, 0) => self.configuration(),
            // The one language is US English.
            (3, 0) => descriptor(3, &[&[0x09, 0x04]]),
            (3, 1) => text("Lacuna"),
            (3, 2) => text(self.name),
            (3, 3) => text("000000000001"),
            (0x21, _) if self.class[0] == HID => self.hid(),
            (0x22, _) if self.class[0] == HID => self.report_descriptor.into(),
            _ => return None,
        })
    }
}

/// The answer to a control transfer's setup packet.
pub(crate) fn answer(device: &mut dyn UsbDevice, setup: [u8; 8]) -> Option<Vec<u8>> {
    const GET_STATUS: u8 = 0;
    const CLEAR_FEATURE: u8 = 1;
    const SET_FEATURE: u8 = 3;
    const GET_DESCRIPTOR: u8 = 6;
    const GET_CONFIGURATION: u8 = 8;
    const SET_CONFIGURATION: u8 = 9;
    const GET_INTERFACE: u8 = 10;
    const SET_INTERFACE: u8 = 11;
    let [request_type, request, index, kind, ..] = setup;
    match (request_type >> 5 & 3, request) {
        (0, GET_STATUS) => Some(vec![u8::from(request_type & 0x1f == 0), 0]),
        (0, GET_DESCRIPTOR) => device.describe().descriptor(kind, index),
        (0, GET_CONFIGURATION) => Some(vec![1]),
        (0, GET_INTERFACE) => Some(vec![0]),
        (0, CLEAR_FEATURE | SET_FEATURE | SET_CONFIGURATION | SET_INTERFACE) => Some(Vec::new()),
        (1, _) => device.control(request),
        _ => None,
    }
}

/// The requests of the HID class. A report is the same in both protocols, and comes only after a change.
fn hid_control(request: u8, report: &[u8]) -> Option<Vec<u8>> {
    const GET_REPORT: u8 = 1;
    const GET_IDLE: u8 = 2;
    const GET_PROTOCOL: u8 = 3;
    const SET_REPORT: u8 = 9;
    const SET_PROTOCOL: u8 = 11;
    match request {
        GET_REPORT => Some(report.into()),
        GET_IDLE => Some(vec![0]),
        GET_PROTOCOL => Some(vec![1]),
        SET_REPORT..=SET_PROTOCOL => Some(Vec::new()),
        _ => None,
    }
}

fn send(bytes: &[u8], room: &mut Vec<u8>) -> Option<TransferStatus> {
    *room = bytes[..bytes.len().min(room.len())].into();
    Some(TransferStatus::Done)
}
