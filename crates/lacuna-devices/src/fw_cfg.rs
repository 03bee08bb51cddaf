//! QEMU's firmware configuration interface, through which firmware learns about the machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::read_registers;

const SIGNATURE: u16 = 0x00;
const FEATURES: u16 = 0x01;
const SERIAL_CONSOLE: u16 = 0x04;
const CPUS: u16 = 0x05;
const BOOT_MENU: u16 = 0x0e;
const MAX_CPUS: u16 = 0x0f;
const DIRECTORY: u16 = 0x19;
const FIRST_FILE: u16 = 0x20;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cursor {
    key: u16,
    offset: usize,
}

pub struct FirmwareConfig {
    items: BTreeMap<u16, Vec<u8>>,
    pub(crate) cursor: Cursor,
}

impl FirmwareConfig {
    /// File names have at most 55 bytes.
    pub fn new(cpus: u8, files: Vec<(&str, Vec<u8>)>) -> Self {
        let mut items = BTreeMap::from([
            (SIGNATURE, b"QEMU".to_vec()),
            (FEATURES, vec![1, 0, 0, 0]),
            (SERIAL_CONSOLE, vec![1, 0]),
            (CPUS, vec![cpus, 0]),
            (BOOT_MENU, vec![0, 0]),
            (MAX_CPUS, vec![cpus, 0]),
        ]);
        let be32 = |count: usize| u32::try_from(count).unwrap_or(u32::MAX).to_be_bytes();
        let mut directory = be32(files.len()).to_vec();
        for (key, (name, contents)) in (FIRST_FILE..).zip(files) {
            directory.extend(be32(contents.len()));
            directory.extend(key.to_be_bytes());
            directory.extend([0; 2]);
            directory.extend(name.bytes().chain(std::iter::repeat(0)).take(56));
            items.insert(key, contents);
        }
        items.insert(DIRECTORY, directory);
        Self { items, cursor: Cursor::default() }
    }

    pub(crate) fn select(&mut self, key: u16) {
        self.cursor = Cursor { key, offset: 0 };
    }

    pub(crate) fn read(&mut self, data: &mut [u8]) {
        let item = self.items.get(&self.cursor.key).map_or(&[][..], Vec::as_slice);
        read_registers(item, self.cursor.offset, data);
        self.cursor.offset = self.cursor.offset.saturating_add(data.len());
    }
}
