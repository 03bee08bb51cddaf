//! What the virtio-input devices share.

use std::sync::Arc;

use parking_lot::Mutex;
use zerocopy::{Immutable, IntoBytes};

use super::{ConfigRegisters, VirtioDescription};
use crate::read_registers;
use crate::state::DeviceModel;

pub const EVENT_QUEUE: usize = 0;

// Linux's event types.
pub const KEY: u8 = 1;
pub const RELATIVE: u8 = 2;
pub const ABSOLUTE: u8 = 3;

// What the driver can select in the configuration.
pub const NAME: u8 = 0x01;
pub const IDS: u8 = 0x03;
pub const PROPERTY_BITS: u8 = 0x10;
pub const EVENT_BITS: u8 = 0x11;
pub const AXIS: u8 = 0x12;

/// `struct virtio_input_event`. The default is the report that ends a group of them.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct InputEvent {
    kind: u16,
    code: u16,
    pub value: i32,
}

pub fn event(kind: u8, code: u16, value: i32) -> InputEvent {
    InputEvent { kind: kind.into(), code, value }
}

/// The driver writes `select` and `subsel` into the configuration, and then reads the property that they name.
struct Selection {
    selected: Mutex<[u8; 2]>,
    property: fn([u8; 2]) -> Vec<u8>,
}

impl ConfigRegisters for Selection {
    fn read(&self, offset: usize, data: &mut [u8]) {
        let selection = *self.selected.lock();
        let answer = (self.property)(selection);
        let size = answer.len().to_le_bytes()[0];
        read_registers(&[&selection[..], &[size, 0, 0, 0, 0, 0], &answer].concat(), offset, data);
    }

    fn write(&self, offset: usize, data: &[u8]) {
        crate::write_registers(&mut *self.selected.lock(), offset, data);
    }
}

pub fn describe(
    model: &'static str,
    thread_name: &'static str,
    property: fn([u8; 2]) -> Vec<u8>,
) -> VirtioDescription {
    VirtioDescription {
        model: DeviceModel { name: model, version: 1 },
        thread_name,
        device_id: 18,
        pci_class: 0x09_80_00,
        features: 0,
        queues: 2,
        config: Some(Arc::new(Selection { selected: Mutex::default(), property })),
    }
}

/// `struct virtio_input_devids`, on the virtual bus.
pub fn ids(version: u16) -> Vec<u8> {
    [6, 0x1af4, 0x1052, version].map(u16::to_le_bytes).concat()
}

pub fn bitmap(codes: impl IntoIterator<Item = u16>) -> Vec<u8> {
    let mut bitmap = Vec::new();
    for code in codes {
        let byte = usize::from(code / 8);
        bitmap.resize(bitmap.len().max(byte + 1), 0);
        bitmap[byte] |= 1 << (code % 8);
    }
    bitmap
}

/// `struct virtio_input_absinfo`. The resolution is in units for each millimetre.
pub fn axis(maximum: u16, resolution: u16) -> Vec<u8> {
    [0, maximum.into(), 0, 0, resolution.into()].map(u32::to_le_bytes).concat()
}
