//! A USB keyboard, for a guest that has no driver for the PS/2 one.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{HID, TransferStatus, UsbDescription, UsbDevice, hid_control, send};

/// A guest that is this far behind is not reading, and loses the oldest.
const MAX_WAITING: usize = 1024;

#[rustfmt::skip]
const REPORT_DESCRIPTOR: &[u8] = &[
    0x05, 0x01, 0x09, 0x06, 0xa1, 0x01,                         // A keyboard:
    0x05, 0x07, 0x19, 0xe0, 0x29, 0xe7, 0x15, 0x00, 0x25, 0x01, // its modifiers,
    0x75, 0x01, 0x95, 0x08, 0x81, 0x02, 0x81, 0x01,             //   a bit each, and a spare byte;
    0x19, 0x00, 0x29, 0xff, 0x26, 0xff, 0x00,                   // and any other keys,
    0x75, 0x08, 0x95, 0x06, 0x81, 0x00,                         //   up to six.
    0xc0,
];

/// Linux's codes for the usages from 4 on, and for the modifiers. Usage 0x32 repeats a key.
const KEYS: [u8; 98] = [
    30, 48, 46, 32, 18, 33, 34, 35, 23, 36, 37, 38, 50, 49, 24, 25, 16, 19, 31, 20, 22, 47, 17, 45,
    21, 44, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 28, 1, 14, 15, 57, 12, 13, 26, 27, 43, 43, 39, 40, 41,
    51, 52, 53, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 87, 88, 99, 70, 119, 110, 102, 104,
    111, 107, 109, 106, 105, 108, 103, 69, 98, 55, 74, 78, 96, 79, 80, 81, 75, 76, 77, 71, 72, 73,
    82, 83, 86, 127,
];
const MODIFIERS: [u16; 8] = [29, 42, 56, 125, 97, 54, 100, 126];

/// What the window has typed, and the guest has not yet taken.
#[derive(Default)]
pub struct KeyReports {
    held: BTreeSet<u16>,
    waiting: VecDeque<[u8; 8]>,
}

impl KeyReports {
    /// Returns whether that changed anything.
    pub fn key(&mut self, code: u16, pressed: bool) -> bool {
        let before = self.report();
        _ = if pressed { self.held.insert(code) } else { self.held.remove(&code) };
        self.post_unless(before)
    }

    pub fn release_all(&mut self) {
        let before = self.report();
        self.held.clear();
        self.post_unless(before);
    }

    fn post_unless(&mut self, before: [u8; 8]) -> bool {
        let report = self.report();
        if report != before {
            self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING));
            self.waiting.push_back(report);
        }
        report != before
    }

    fn report(&self) -> [u8; 8] {
        let mut report = [0; 8];
        report[0] =
            (0..).zip(MODIFIERS).map(|(bit, it)| u8::from(self.held.contains(&it)) << bit).sum();
        let usage = |code: &u16| (4..).zip(KEYS).find(|it| u16::from(it.1) == *code).map(|it| it.0);
        report[2..]
            .iter_mut()
            .zip(self.held.iter().filter_map(usage))
            .for_each(|(byte, it)| *byte = it);
        report
    }
}

pub struct UsbKeyboard(pub Arc<Mutex<KeyReports>>);

impl UsbDevice for UsbKeyboard {
    fn describe(&self) -> UsbDescription {
        UsbDescription {
            product_id: 2,
            name: "Keyboard",
            class: [HID, 1, 1],
            report_descriptor: REPORT_DESCRIPTOR,
        }
    }

    fn control(&mut self, request: u8) -> Option<Vec<u8>> {
        hid_control(request, &self.0.lock().report())
    }

    fn transfer(&mut self, _: u8, data: &mut Vec<u8>) -> Option<TransferStatus> {
        send(&self.0.lock().waiting.pop_front()?, data)
    }

    /// Dropped and not just emptied, since the heap zeroes what is freed.
    fn reset(&mut self) {
        *self.0.lock() = KeyReports::default();
    }
}
