//! A USB mouse with absolute positions, so that the guest's pointer is the host's.

use std::sync::Arc;

use lacuna_protocol::desktop::PointerEvent;

use super::{HID, TransferStatus, UsbDescription, UsbDevice, hid_control, send};
use crate::virtio::PointerQueue;

#[rustfmt::skip]
const REPORT_DESCRIPTOR: &[u8] = &[
    0x05, 0x01, 0x09, 0x02, 0xa1, 0x01, 0x09, 0x01, 0xa1, 0x00, // A mouse, and its pointer:
    0x05, 0x09, 0x19, 0x01, 0x29, 0x05, 0x15, 0x00, 0x25, 0x01, // buttons 1 to 5,
    0x75, 0x01, 0x95, 0x05, 0x81, 0x02, 0x95, 0x03, 0x81, 0x01, //   a bit each, and three spare bits;
    0x05, 0x01, 0x09, 0x30, 0x09, 0x31, 0x26, 0xff, 0x7f,       // X and Y, up to 0x7fff,
    0x75, 0x10, 0x95, 0x02, 0x81, 0x02,                         //   absolute;
    0x09, 0x38, 0x15, 0x81, 0x25, 0x7f,                         // the wheel, from -127 to 127,
    0x75, 0x08, 0x95, 0x01, 0x81, 0x06,                         //   relative;
    0x05, 0x0c, 0x0a, 0x38, 0x02, 0x81, 0x06,                   // and the same sideways.
    0xc0, 0xc0,
];

pub struct UsbTablet {
    motions: Arc<PointerQueue>,
    buttons: u8,
    position: [u16; 2],
}

impl UsbTablet {
    pub fn new(motions: Arc<PointerQueue>) -> Self {
        Self { motions, buttons: 0, position: [0; 2] }
    }

    fn report(&self, wheels: [i16; 2]) -> Vec<u8> {
        let position = self.position.map(u16::to_le_bytes);
        let wheels = wheels.map(|it| it.clamp(-127, 127).to_le_bytes()[0]);
        [&[self.buttons], position.as_flattened(), &wheels].concat()
    }
}

impl UsbDevice for UsbTablet {
    fn describe(&self) -> UsbDescription {
        UsbDescription {
            product_id: 1,
            name: "Tablet pointer",
            class: [HID, 0, 0],
            report_descriptor: REPORT_DESCRIPTOR,
        }
    }

    fn control(&mut self, request: u8) -> Option<Vec<u8>> {
        hid_control(request, &self.report([0; 2]))
    }

    fn transfer(&mut self, _: u8, data: &mut Vec<u8>) -> Option<TransferStatus> {
        let mut wheels = [0; 2];
        match self.motions.pop()? {
            PointerEvent::Move { x, y } => self.position = [x, y],
            PointerEvent::Button { button, pressed } => {
                self.buttons =
                    self.buttons & !(1 << button as u8) | u8::from(pressed) << button as u8;
            }
            PointerEvent::Scroll { right, up } => wheels = [up, right],
        }
        send(&self.report(wheels), data)
    }

    fn reset(&mut self) {
        self.motions.clear();
        (self.buttons, self.position) = (0, [0; 2]);
    }
}
