//! QEMU's firmware configuration interface, through which firmware learns about the machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use crate::screen::{RAMFB_CONFIG_SIZE, Screen};
use crate::{GuestMemory, read_registers};

const SIGNATURE: u16 = 0x00;
const FEATURES: u16 = 0x01;
const SERIAL_CONSOLE: u16 = 0x04;
const CPUS: u16 = 0x05;
const BOOT_MENU: u16 = 0x0e;
const MAX_CPUS: u16 = 0x0f;
const DIRECTORY: u16 = 0x19;
const FIRST_FILE: u16 = 0x20;

const DMA_READ: u32 = 1 << 1;
const DMA_SKIP: u32 = 1 << 2;
const DMA_SELECT: u32 = 1 << 3;
const DMA_WRITE: u32 = 1 << 4;
/// Far above the largest file.
const MAX_DMA: usize = 1 << 20;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cursor {
    key: u16,
    offset: usize,
    dma_high: [u8; 4],
    ramfb: Option<[u8; RAMFB_CONFIG_SIZE]>,
}

pub struct FirmwareConfig {
    items: BTreeMap<u16, Vec<u8>>,
    next_file: u16,
    cursor: Cursor,
    dma: Option<Dma>,
}

/// Only ramfb needs it.
struct Dma {
    memory: GuestMemory,
    screen: Arc<Screen>,
    ramfb_key: u16,
}

impl FirmwareConfig {
    /// File names have at most 55 bytes.
    pub fn new(cpus: u8, files: Vec<(&str, Vec<u8>)>) -> Self {
        let items = BTreeMap::from([
            (SIGNATURE, b"QEMU".to_vec()),
            (FEATURES, vec![1, 0, 0, 0]),
            (SERIAL_CONSOLE, vec![1, 0]),
            (CPUS, vec![cpus, 0]),
            (BOOT_MENU, vec![0, 0]),
            (MAX_CPUS, vec![cpus, 0]),
            (DIRECTORY, vec![0; 4]),
        ]);
        let mut config =
            Self { items, next_file: FIRST_FILE, cursor: Cursor::default(), dma: None };
        for (name, contents) in files {
            config.add_file(name, contents);
        }
        config
    }

    fn add_file(&mut self, name: &str, contents: Vec<u8>) -> u16 {
        let key = self.next_file;
        self.next_file += 1;
        let directory = self.items.entry(DIRECTORY).or_default();
        directory[2..4].copy_from_slice(&(self.next_file - FIRST_FILE).to_be_bytes());
        directory.extend(u32::try_from(contents.len()).unwrap_or(u32::MAX).to_be_bytes());
        directory.extend(key.to_be_bytes());
        directory.extend([0; 2]);
        directory.extend(name.bytes().chain(std::iter::repeat(0)).take(56));
        self.items.insert(key, contents);
        key
    }

    pub(crate) fn add_ramfb(&mut self, memory: GuestMemory, screen: Arc<Screen>) {
        let ramfb_key = self.add_file("etc/ramfb", vec![0; RAMFB_CONFIG_SIZE]);
        self.items.insert(FEATURES, vec![3, 0, 0, 0]);
        self.dma = Some(Dma { memory, screen, ramfb_key });
    }

    pub(crate) fn select(&mut self, key: u16) {
        (self.cursor.key, self.cursor.offset) = (key, 0);
    }

    pub(crate) fn read(&mut self, data: &mut [u8]) {
        let item = self.items.get(&self.cursor.key).map_or(&[][..], Vec::as_slice);
        read_registers(item, self.cursor.offset, data);
        self.cursor.offset = self.cursor.offset.saturating_add(data.len());
    }

    pub(crate) fn set_dma_high(&mut self, high: [u8; 4]) {
        self.cursor.dma_high = high;
    }

    /// Carries out the order at the address whose low half this is.
    pub(crate) fn start_dma(&mut self, low: [u8; 4]) {
        let high = u32::from_be_bytes(std::mem::take(&mut self.cursor.dma_high));
        let order = GuestAddress(u64::from(high) << 32 | u64::from(u32::from_be_bytes(low)));
        let Some(memory) = self.dma.as_ref().map(|dma| dma.memory.clone()) else { return };
        let has_failed = self.transfer(&memory, order).is_none();
        let _ = memory.write_slice(&u32::from(has_failed).to_be_bytes(), order);
    }

    fn transfer(&mut self, memory: &GuestMemory, order: GuestAddress) -> Option<()> {
        let [control, len, high, low] = memory.read_obj::<[u32; 4]>(order).ok()?.map(u32::from_be);
        let (len, address) = (len as usize, GuestAddress(u64::from(high) << 32 | u64::from(low)));
        if control & DMA_SELECT != 0 {
            self.select((control >> 16).try_into().ok()?);
        }
        if control & DMA_READ != 0 {
            let mut data = (len <= MAX_DMA).then(|| vec![0; len])?;
            self.read(&mut data);
            memory.write_slice(&data, address).ok()?;
        } else if control & DMA_WRITE != 0 {
            let Cursor { key, offset, .. } = self.cursor;
            let is_ramfb = |dma: &&Dma| (key, offset, len) == (dma.ramfb_key, 0, RAMFB_CONFIG_SIZE);
            let screen = &self.dma.as_ref().filter(is_ramfb)?.screen;
            screen.show_ramfb(self.cursor.ramfb.insert(memory.read_obj(address).ok()?));
        } else if control & DMA_SKIP != 0 {
            self.cursor.offset = self.cursor.offset.saturating_add(len);
        }
        Some(())
    }

    pub(crate) fn save(&self) -> Cursor {
        self.cursor
    }

    /// It comes before the GPU's, whose picture takes the place of ramfb's.
    pub(crate) fn restore(&mut self, cursor: Cursor) {
        self.cursor = cursor;
        if let Some(dma) = &self.dma {
            dma.screen.show_ramfb(&cursor.ramfb.unwrap_or_default());
        }
    }
}
