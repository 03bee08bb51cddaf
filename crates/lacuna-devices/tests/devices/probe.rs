//! A small PCI function that uses all that the bus offers, and a way to reach any function number.

use std::sync::Arc;

use anyhow::Result;
use lacuna_devices::layout::PCI_CONFIG_PORT;
use lacuna_devices::pci::{Bar, ConfigSpace, GuestPciAddress, Irq, PciFunction, PciIdentity};
use lacuna_devices::state::{DeviceModel, EncodedState};
use lacuna_devices::{AddressRange, Board, BusDevice, Region, WriteEffect, read_registers};
use lacuna_test_driver::Guest;
use parking_lot::Mutex;

pub const SLOT: u8 = 20;
pub const FIRST: GuestPciAddress = GuestPciAddress::new(SLOT, 0);
pub const FIXED_PORT: u16 = 0x3c0;
pub const FIXED_MEMORY: u64 = 0xfed0_0000;
/// In BAR 4.
pub const MSIX_TABLE: u64 = 0x1000;
pub const MSIX_PENDING: u64 = 0x1800;

// What a write does, by its offset in any region. Any other is stored.
pub const RAISE: u64 = 0;
pub const LOWER: u64 = 1;
pub const POWER_OFF: u64 = 2;

/// A read gives the region's number, the offset's low byte, and the byte that was stored last.
#[derive(Default)]
pub struct Probe {
    pub has_fixed_ranges: bool,
    irq: Irq,
    stored: Mutex<u8>,
}

impl Probe {
    pub fn plug(board: &Board, name: &str, address: GuestPciAddress) -> Result<()> {
        let probe = Self { has_fixed_ranges: address == FIRST, ..Self::default() };
        board.plug_pci(name, address, Arc::new(probe))
    }
}

impl BusDevice for Probe {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "probe", version: 2 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        let ranges =
            [AddressRange::ports(FIXED_PORT, 0x20), AddressRange::memory(FIXED_MEMORY, 0x400)];
        ranges.into_iter().filter(|_| self.has_fixed_ranges).collect()
    }

    fn read(&self, region: Region, offset: u64, data: &mut [u8]) {
        let number = match region {
            Region::Bar(index) => index,
            Region::Fixed(index) => 10 + index,
        };
        read_registers(
            &[number.to_le_bytes()[0], offset.to_le_bytes()[0], *self.stored.lock()],
            0,
            data,
        );
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        match (offset, *data.first()?) {
            (RAISE, vector) => _ = self.irq.raise(vector.into()),
            (LOWER, _) => self.irq.set_pin(false),
            (POWER_OFF, _) => return Some(WriteEffect::PowerOff),
            (_, byte) => *self.stored.lock() = byte,
        }
        None
    }

    fn reset(&self) {
        *self.stored.lock() = 0;
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&*self.stored.lock())
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        state.decode().map(|stored| *self.stored.lock() = stored)
    }
}

impl PciFunction for Probe {
    fn config_space(&self) -> ConfigSpace {
        let mut config =
            ConfigSpace::new(PciIdentity { vendor: 0x1234, device: 0x5678, class: 0xff_00_00 });
        config.add_bar(0, Bar::memory32(0x1000));
        config.add_bar(1, Bar::ports(0x20));
        config.add_bar(2, Bar::memory64(8 << 30));
        config.add_bar(4, Bar::memory32(0x2000));
        config.add_bar(5, Bar::ports(4));
        config.add_msi(4);
        config.add_msix(3, 4, 0x1000, 0x1800);
        config
    }

    fn irq(&self) -> Option<&Irq> {
        Some(&self.irq)
    }
}

/// Selects a register, and returns its data port.
fn select(guest: &Guest, address: GuestPciAddress, offset: u8) -> u16 {
    guest.output(
        PCI_CONFIG_PORT,
        &[offset & 0xfc, address.slot() << 3 | address.function(), 0, 0x80],
    );
    PCI_CONFIG_PORT + 4 + u16::from(offset % 4)
}

pub fn read_config(guest: &Guest, address: GuestPciAddress, offset: u8) -> u32 {
    u32::from_le_bytes(guest.input(select(guest, address, offset)))
}

pub fn write_config(guest: &Guest, address: GuestPciAddress, offset: u8, value: u32) {
    guest.output(select(guest, address, offset), &value.to_le_bytes());
}

/// Places BAR 0 at 0x9000_0000, 1 at port 0xc000, 2 at 8 GiB, 4 at 0x9001_0000 and 5 at port 0xc100, each a little
/// higher for each function number, and enables them.
pub fn place_bars(guest: &Guest, address: GuestPciAddress) {
    let number = u32::from(address.function());
    let (memory, ports) = (number << 20, number << 9);
    let bars = [
        0x9000_0000 + memory,
        0xc000 + ports,
        0,
        2 + 2 * number,
        0x9001_0000 + memory,
        0xc100 + ports,
    ];
    (0x10..)
        .step_by(4)
        .zip(bars)
        .for_each(|(offset, value)| write_config(guest, address, offset, value));
    write_config(guest, address, 0x04, 0x7);
}
