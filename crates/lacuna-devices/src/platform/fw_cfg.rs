//! QEMU's firmware configuration interface, through which firmware learns about the machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::device::{AddressRange, BusDevice, Region, WriteEffect};
use crate::layout::FW_CFG_PORT;
use crate::screen::{RAMFB_CONFIG_SIZE, Screen};
use crate::state::{DeviceModel, EncodedState};
use crate::{GuestMemory, read_registers};

// The ports, by their offsets.
const SELECTOR: u64 = 0;
const DATA: u64 = 1;
const DMA_HIGH: u64 = 4;
const DMA_LOW: u64 = 8;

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

/// A name of at most 55 bytes, and the contents.
pub type FirmwareFile = (&'static str, Vec<u8>);

#[derive(Immutable, IntoBytes)]
#[repr(C)]
struct DirectoryEntry {
    size: U32,
    key: U16,
    reserved: U16,
    name: [u8; 56],
}

#[derive(FromBytes)]
#[repr(C)]
struct DmaAccess {
    control: U32,
    len: U32,
    address: U64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Cursor {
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

/// A machine has the DMA interface only with a screen, because only ramfb needs it.
struct Dma {
    memory: GuestMemory,
    screen: Arc<Screen>,
    ramfb_key: u16,
}

impl FirmwareConfig {
    pub fn new(cpus: u8, files: Vec<FirmwareFile>) -> Self {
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
        let size = u32::try_from(contents.len()).unwrap_or(u32::MAX).into();
        let mut entry = DirectoryEntry { size, key: key.into(), reserved: U16::ZERO, name: [0; _] };
        read_registers(name.as_bytes(), 0, &mut entry.name);
        directory.extend(entry.as_bytes());
        self.items.insert(key, contents);
        key
    }

    pub(crate) fn add_ramfb(&mut self, memory: GuestMemory, screen: Arc<Screen>) {
        let ramfb_key = self.add_file("etc/ramfb", vec![0; RAMFB_CONFIG_SIZE]);
        self.items.insert(FEATURES, vec![3, 0, 0, 0]);
        self.dma = Some(Dma { memory, screen, ramfb_key });
    }

    fn select(&mut self, key: u16) {
        (self.cursor.key, self.cursor.offset) = (key, 0);
    }

    fn read(&mut self, data: &mut [u8]) {
        let item = self.items.get(&self.cursor.key).map_or(&[][..], Vec::as_slice);
        read_registers(item, self.cursor.offset, data);
        self.cursor.offset = self.cursor.offset.saturating_add(data.len());
    }

    /// Takes the low half of the address of a [`DmaAccess`], and carries that out.
    fn start_dma(&mut self, low: [u8; 4]) {
        let high = u32::from_be_bytes(std::mem::take(&mut self.cursor.dma_high));
        let request = GuestAddress(u64::from(high) << 32 | u64::from(u32::from_be_bytes(low)));
        let Some(memory) = self.dma.as_ref().map(|dma| dma.memory.clone()) else { return };
        let has_failed = self.transfer(&memory, request).is_none();
        let _ = memory.write_slice(&u32::from(has_failed).to_be_bytes(), request);
    }

    fn transfer(&mut self, memory: &GuestMemory, request: GuestAddress) -> Option<()> {
        let access: DmaAccess = transmute!(memory.read_obj::<[u8; 16]>(request).ok()?);
        let control = access.control.get();
        let len = access.len.get() as usize;
        let address = GuestAddress(access.address.get());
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

    fn set_cursor(&mut self, cursor: Cursor) {
        let had_picture = std::mem::replace(&mut self.cursor, cursor).ramfb.is_some();
        if let Some(dma) = self.dma.as_ref().filter(|_| had_picture || cursor.ramfb.is_some()) {
            dma.screen.show_ramfb(&cursor.ramfb.unwrap_or_default());
        }
    }
}

impl BusDevice for Mutex<FirmwareConfig> {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "fw-cfg", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        vec![AddressRange::ports(FW_CFG_PORT, 12)]
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        if offset == DATA {
            self.lock().read(data);
        }
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        match (offset, data) {
            (SELECTOR, &[low, high]) => self.lock().select(u16::from_le_bytes([low, high])),
            (DMA_HIGH, _) => self.lock().cursor.dma_high = data.try_into().ok()?,
            (DMA_LOW, _) => self.lock().start_dma(data.try_into().ok()?),
            _ => {}
        }
        None
    }

    fn reset(&self) {
        self.lock().set_cursor(Cursor::default());
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.lock().cursor)
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        state.decode().map(|cursor| self.lock().set_cursor(cursor))
    }
}
