//! A VGA card with Bochs's extension for VBE, which SeaBIOS, OVMF and Linux know as QEMU's standard VGA.
//!
//! It is on PCI in a machine with standard hardware. Beside virtio-gpu it is an ISA card, for which no system has a
//! driver of its own, and shows what a BIOS guest draws until the GPU takes over.

mod picture;
mod planes;
mod registers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use lacuna_erase::{PAGE, to_usize};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use self::picture::VgaPicture;
pub use self::planes::LEGACY_WINDOW;
pub use self::registers::VIDEO_RAM_SIZE;
use self::registers::VgaRegisters;
use crate::device::{AddressRange, BusDevice, Region, WriteEffect};
use crate::pci::{Bar, ConfigSpace, PciFunction, PciIdentity};
use crate::read_registers;
use crate::screen::{Screen, edid};
use crate::state::{DeviceModel, EncodedState};
use crate::virtio::DisplayOutput;
use crate::wiring::VideoRam;

const WINDOW: Region = Region::Fixed(0);
const PORTS: Region = Region::Fixed(1);
const VBE_PORTS: Region = Region::Fixed(2);
const FRAME_BUFFER: Region = Region::Bar(0);
const MMIO: Region = Region::Bar(2);

const FIRST_PORT: u16 = 0x3b0;
const VBE_INDEX_PORT: u16 = 0x1ce;
/// After the EDID, the MMIO has VGA's ports from 0x3c0, and VBE's registers.
const MMIO_PORTS: std::ops::Range<u64> = 0x400..0x420;
const MMIO_VBE: std::ops::Range<u64> = 0x500..0x520;

pub struct Vga {
    registers: Arc<Mutex<VgaRegisters>>,
    ram: Arc<dyn VideoRam>,
    screen: Arc<Screen>,
    output: Arc<DisplayOutput>,
    /// It takes the screen only once, so that it never takes it back from a GPU.
    has_taken_screen: AtomicBool,
}

#[derive(Serialize, Deserialize)]
struct VgaState {
    registers: VgaRegisters,
    has_taken_screen: bool,
    /// Without the zeros at its end.
    #[serde(with = "serde_bytes")]
    ram: Vec<u8>,
}

/// What an access reaches.
enum Target {
    Port(u16),
    VbeIndex,
    Vbe(usize),
    Other,
}

impl Vga {
    pub fn new(ram: Arc<dyn VideoRam>, screen: Arc<Screen>, output: Arc<DisplayOutput>) -> Self {
        Self {
            registers: Arc::default(),
            ram,
            screen,
            output,
            has_taken_screen: AtomicBool::new(false),
        }
    }

    fn target(&self, region: Region, offset: u64) -> Target {
        let port = |first: u16, offset: u64| Target::Port(first + (offset & 0xff) as u16);
        match region {
            PORTS => port(FIRST_PORT, offset),
            VBE_PORTS if offset == 0 => Target::VbeIndex,
            VBE_PORTS => Target::Vbe(self.registers.lock().vbe_index.into()),
            MMIO if MMIO_PORTS.contains(&offset) => port(0x3c0, offset),
            MMIO if MMIO_VBE.contains(&offset) => {
                Target::Vbe(to_usize(offset - MMIO_VBE.start) / 2)
            }
            _ => Target::Other,
        }
    }

    fn take_screen(&self) {
        if !self.has_taken_screen.swap(true, Ordering::AcqRel) {
            let picture = VgaPicture::new(self.registers.clone(), self.ram.memory().clone());
            self.screen.show_polled(Box::new(picture));
        }
    }

    /// Pages that are zero already stay untouched, so that they take no memory.
    fn clear(&self, len: usize) {
        let (ram, zeros) = (self.ram.memory(), [0; PAGE]);
        let mut page = zeroize::Zeroizing::new(zeros);
        for address in (0..len as u64).step_by(PAGE).map(GuestAddress) {
            if ram.read_slice(&mut *page, address).is_ok() && *page != zeros {
                let _ = ram.write_slice(&zeros, address);
            }
        }
    }
}

impl BusDevice for Vga {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "vga", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        vec![
            AddressRange::memory(LEGACY_WINDOW.start, LEGACY_WINDOW.end - LEGACY_WINDOW.start),
            AddressRange::ports(FIRST_PORT, 0x30),
            AddressRange::ports(VBE_INDEX_PORT, 3),
        ]
    }

    fn read(&self, region: Region, offset: u64, data: &mut [u8]) {
        let (target, ram) = (self.target(region, offset), self.ram.memory());
        let registers = &mut *self.registers.lock();
        match (target, region) {
            (Target::Port(first), _) => {
                (first..).zip(data).for_each(|(port, it)| *it = registers.read_port(port))
            }
            (Target::VbeIndex, _) => read_registers(&registers.vbe_index.to_le_bytes(), 0, data),
            (Target::Vbe(index), _) => {
                read_registers(&registers.read_vbe(index).to_le_bytes(), 0, data)
            }
            (_, WINDOW) => {
                (offset..)
                    .zip(data)
                    .for_each(|(at, it)| *it = planes::read(registers, ram, at).unwrap_or(0xff));
            }
            (_, FRAME_BUFFER) => _ = ram.read_slice(data, GuestAddress(offset)),
            _ => read_registers(&edid::describe(self.output.monitor()), to_usize(offset), data),
        }
    }

    fn write(&self, region: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let (target, ram) = (self.target(region, offset), self.ram.memory());
        let mut registers = self.registers.lock();
        let word = u16::from_le_bytes([0, 1].map(|at| data.get(at).copied().unwrap_or(0)));
        match (target, region) {
            (Target::Port(first), _) => {
                (first..).zip(data).for_each(|(port, it)| registers.write_port(port, *it))
            }
            (Target::VbeIndex, _) => registers.vbe_index = word,
            (Target::Vbe(index), _) => self.clear(registers.write_vbe(index, word)),
            (_, WINDOW) => (offset..)
                .zip(data)
                .for_each(|(at, it)| _ = planes::write(&registers, ram, at, *it)),
            (_, FRAME_BUFFER) => _ = ram.write_slice(data, GuestAddress(offset)),
            _ => {}
        }
        let is_lit = registers.is_lit();
        // The screen takes its own lock before the registers'.
        drop(registers);
        is_lit.then(|| self.take_screen());
        None
    }

    fn reset(&self) {
        *self.registers.lock() = VgaRegisters::default();
        self.clear(VIDEO_RAM_SIZE);
        self.has_taken_screen.store(false, Ordering::Release);
        self.screen.turn_off();
    }

    fn save(&self) -> Result<EncodedState> {
        let mut ram = vec![0; VIDEO_RAM_SIZE];
        self.ram.memory().read_slice(&mut ram, GuestAddress(0))?;
        ram.truncate(ram.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
        let has_taken_screen = self.has_taken_screen.load(Ordering::Acquire);
        EncodedState::new(&VgaState {
            registers: self.registers.lock().clone(),
            has_taken_screen,
            ram,
        })
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        let VgaState { registers, has_taken_screen, ram } = state.decode()?;
        let written = self.ram.memory().write_slice(&ram, GuestAddress(0));
        written.ok().or(ram.is_empty().then_some(())).context("its saved state is damaged")?;
        *self.registers.lock() = registers;
        has_taken_screen.then(|| self.take_screen());
        Ok(())
    }
}

impl PciFunction for Vga {
    fn config_space(&self) -> ConfigSpace {
        let mut config =
            ConfigSpace::new(PciIdentity { vendor: 0x1234, device: 0x1111, class: 0x03_00_00 });
        config.add_bar(0, Bar { size: VIDEO_RAM_SIZE as u64, flags: 0 }.prefetchable());
        config.add_bar(2, Bar::memory32(0x1000));
        config
    }

    fn config_changed(&self, config: &ConfigSpace) {
        self.ram.move_to(config.bar_range(0).map(|bar| bar.start));
    }
}
