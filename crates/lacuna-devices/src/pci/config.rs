//! A function's configuration space: its IDs, BARs and capabilities.

use std::fmt;

use crate::device::{AddressRange, AddressSpace};
use crate::read_registers;

const SIZE: usize = 256;
const VENDOR_ID: usize = 0x00;
const DEVICE_ID: usize = 0x02;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const REVISION_AND_CLASS: usize = 0x08;
const FIRST_BAR: usize = 0x10;
const SUBSYSTEM: usize = 0x2c;
const CAPABILITIES: usize = 0x34;
const INTERRUPT_LINE: usize = 0x3c;

const PORTS_ENABLED: u16 = 1 << 0;
const MEMORY_ENABLED: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const INTX_DISABLED: u16 = 1 << 10;

// Offsets in the capabilities of MSI and MSI-X, and the bits of their control registers.
const CONTROL: usize = 2;
const MSI_ADDRESS: usize = 4;
const MSI_DATA: usize = 12;
const MSI_ENABLED: u16 = 1 << 0;
const MSI_GRANTED: u16 = 7 << 4;
const MSI_WIDE: u16 = 1 << 7;
const MSIX_ALL_MASKED: u16 = 1 << 14;
const MSIX_ENABLED: u16 = 1 << 15;

#[derive(Clone, Copy, Default)]
pub struct PciIdentity {
    pub vendor: u16,
    pub device: u16,
    /// Class, subclass and programming interface, in the low three bytes.
    pub class: u32,
}

/// A base address register.
#[derive(Clone, Copy)]
pub struct Bar {
    /// A power of two.
    pub size: u64,
    /// The register's low bits, which give its kind.
    pub flags: u8,
}

impl Bar {
    const PORTS: u8 = 0x1;
    const WIDE: u8 = 0x4;

    pub const fn ports(size: u16) -> Self {
        Self { size: size as u64, flags: Self::PORTS }
    }

    pub const fn memory32(size: u32) -> Self {
        Self { size: size as u64, flags: 0 }
    }

    pub const fn prefetchable(self) -> Self {
        Self { flags: self.flags | 0x8, ..self }
    }

    /// It also takes the register after its own.
    pub const fn memory64(size: u64) -> Self {
        Self { size, flags: Self::WIDE }
    }

    pub fn space(self) -> AddressSpace {
        if self.flags & Self::PORTS == 0 { AddressSpace::Memory } else { AddressSpace::Ports }
    }

    /// In bytes of the configuration space.
    pub fn width(self) -> usize {
        if self.flags & (Self::PORTS | Self::WIDE) == Self::WIDE { 8 } else { 4 }
    }

    fn address_mask(self) -> u64 {
        let least = if self.space() == AddressSpace::Ports { 4 } else { 16 };
        self.size.max(least).wrapping_neg()
    }
}

/// Where a function's MSI-X structures are.
#[derive(Clone, Copy)]
pub(super) struct MsixLayout {
    capability: usize,
    pub vectors: u16,
    pub bar: usize,
    pub table: u64,
    pub pending: u64,
}

/// How the guest has chosen to get a function's interrupts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InterruptMode {
    Intx,
    Msi,
    Msix,
}

/// A function's configuration registers, and which of their bits a guest may change.
///
/// The methods that build it panic if what they add does not fit. No guest chooses their arguments.
#[derive(Clone)]
pub struct ConfigSpace {
    bytes: [u8; SIZE],
    writable: [u8; SIZE],
    bars: [Option<Bar>; Self::BARS],
    /// The offset of its capability.
    msi: Option<usize>,
    pub(super) msix: Option<MsixLayout>,
    /// Where the pointer to the next capability goes, and where that capability goes.
    last_link: usize,
    free: usize,
}

impl ConfigSpace {
    pub const BARS: usize = 6;

    pub fn new(identity: PciIdentity) -> Self {
        let mut space = Self {
            bytes: [0; SIZE],
            writable: [0; SIZE],
            bars: [None; Self::BARS],
            msi: None,
            msix: None,
            last_link: CAPABILITIES,
            free: 0x40,
        };
        space.set(VENDOR_ID, &identity.vendor.to_le_bytes());
        space.set(DEVICE_ID, &identity.device.to_le_bytes());
        // Revision 1, and QEMU's subsystem: firmware takes older ones for legacy virtio.
        space.set(REVISION_AND_CLASS, &(identity.class << 8 | 1).to_le_bytes());
        space.set(SUBSYSTEM, &0x1100_1af4_u32.to_le_bytes());
        let commands = PORTS_ENABLED | MEMORY_ENABLED | BUS_MASTER | INTX_DISABLED;
        space.allow(COMMAND, &commands.to_le_bytes());
        space.allow(INTERRUPT_LINE, &[0xff]);
        space
    }

    pub fn set(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Lets the guest change the bits of `mask`.
    pub fn allow(&mut self, offset: usize, mask: &[u8]) {
        self.writable[offset..][..mask.len()].copy_from_slice(mask);
    }

    pub fn add_bar(&mut self, index: usize, bar: Bar) {
        assert!(bar.size.is_power_of_two() && index + bar.width() / 4 <= Self::BARS);
        self.set(FIRST_BAR + 4 * index, &[bar.flags]);
        self.allow(FIRST_BAR + 4 * index, &bar.address_mask().to_le_bytes()[..bar.width()]);
        self.bars[index] = Some(bar);
    }

    /// Leaves room before them for a device's own registers.
    pub fn start_capabilities_at(&mut self, offset: usize) {
        self.free = offset;
    }

    /// Returns the capability's offset. `body` follows its two bytes of header.
    pub fn add_capability(&mut self, id: u8, body: &[u8]) -> usize {
        const HAS_CAPABILITIES: u8 = 0x10;
        let offset = self.free;
        self.bytes[STATUS] |= HAS_CAPABILITIES;
        self.bytes[self.last_link] = offset.to_le_bytes()[0];
        self.bytes[offset] = id;
        self.set(offset + 2, body);
        self.last_link = offset + 1;
        self.free = (offset + 2 + body.len()).next_multiple_of(4);
        offset
    }

    /// Adds MSI with 64-bit addresses and no masks. `vectors` is a power of two, up to 32.
    pub fn add_msi(&mut self, vectors: u8) {
        assert!(vectors.is_power_of_two() && vectors <= 32);
        let offered = u16::from(vectors.ilog2().to_le_bytes()[0]) << 1;
        let capability = self.add_capability(0x05, &[0; MSI_DATA]);
        self.set(capability + CONTROL, &(MSI_WIDE | offered).to_le_bytes());
        self.allow(capability + CONTROL, &(MSI_ENABLED | MSI_GRANTED).to_le_bytes());
        self.allow(capability + MSI_ADDRESS, &(!3_u64).to_le_bytes());
        self.allow(capability + MSI_DATA, &[0xff; 2]);
        self.msi = Some(capability);
    }

    /// Adds MSI-X with up to 64 vectors. Its table and its pending bits lie at these offsets of a memory BAR, where
    /// the bus answers in the device's place.
    pub fn add_msix(&mut self, vectors: u16, bar: u8, table: u32, pending: u32) {
        assert!((1..=64).contains(&vectors));
        let places = [table, pending].map(|offset| (offset | u32::from(bar)).to_le_bytes());
        let body = [&(vectors - 1).to_le_bytes(), places.as_flattened()].concat();
        let capability = self.add_capability(0x11, &body);
        self.allow(capability + CONTROL, &(MSIX_ENABLED | MSIX_ALL_MASKED).to_le_bytes());
        self.msix = Some(MsixLayout {
            capability,
            vectors,
            bar: bar.into(),
            table: table.into(),
            pending: pending.into(),
        });
    }

    pub fn get<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut value = [0; N];
        self.read(offset, &mut value);
        value
    }

    fn word(&self, offset: usize) -> u16 {
        u16::from_le_bytes(self.get(offset))
    }

    pub(super) fn read(&self, offset: usize, data: &mut [u8]) {
        read_registers(&self.bytes, offset, data);
    }

    /// Changes only the bits that a guest may change.
    pub(super) fn write(&mut self, offset: usize, data: &[u8]) {
        for ((byte, mask), new) in self.bytes.iter_mut().zip(self.writable).skip(offset).zip(data) {
            *byte = *byte & !mask | new & mask;
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn command(&self) -> u16 {
        self.word(COMMAND)
    }

    /// Where a BAR answers. It does not while its kind is disabled in the command register, or its address is zero.
    pub fn bar_range(&self, index: usize) -> Option<AddressRange> {
        let bar = (*self.bars.get(index)?)?;
        let mut register = [0; 8];
        self.read(FIRST_BAR + 4 * index, &mut register[..bar.width()]);
        let start = u64::from_le_bytes(register) & bar.address_mask();
        let space = bar.space();
        let enabled = if space == AddressSpace::Ports { PORTS_ENABLED } else { MEMORY_ENABLED };
        (self.command() & enabled != 0 && start != 0).then_some(AddressRange {
            space,
            start,
            len: bar.size,
        })
    }

    /// Places BAR 0 as firmware would, if it is memory that fits in `room`.
    pub(super) fn place_first_bar(&mut self, address: u64, room: u64) {
        let fits = |bar: &Bar| bar.space() == AddressSpace::Memory && bar.size <= room;
        if let Some(bar) = self.bars[0].filter(fits) {
            self.write(FIRST_BAR, &address.to_le_bytes()[..bar.width()]);
        }
    }

    pub(super) fn add_interrupt_pin(&mut self, line: u8) {
        const INTA: u8 = 1;
        self.set(INTERRUPT_LINE, &[line, INTA]);
    }

    /// Shows in the status register whether the function wants INTx, and returns whether the guest lets it have that.
    pub(super) fn request_intx(&mut self, is_wanted: bool) -> bool {
        const PENDING: u8 = 0x08;
        self.bytes[STATUS] = self.bytes[STATUS] & !PENDING | if is_wanted { PENDING } else { 0 };
        is_wanted && self.command() & INTX_DISABLED == 0
    }

    fn msix_control(&self) -> u16 {
        self.msix.map_or(0, |msix| self.word(msix.capability + CONTROL))
    }

    pub(super) fn interrupt_mode(&self) -> InterruptMode {
        if self.msix_control() & MSIX_ENABLED != 0 {
            InterruptMode::Msix
        } else if self.msi.is_some_and(|msi| self.word(msi + CONTROL) & MSI_ENABLED != 0) {
            InterruptMode::Msi
        } else {
            InterruptMode::Intx
        }
    }

    pub(super) fn may_send_msix(&self) -> bool {
        self.msix_control() & (MSIX_ENABLED | MSIX_ALL_MASKED) == MSIX_ENABLED
    }

    /// The address and the data of an MSI. Vectors share messages if the guest has granted fewer than were offered.
    pub(super) fn msi_message(&self, vector: u16) -> Option<(u64, u32)> {
        let capability = self.msi?;
        let control = self.word(capability + CONTROL);
        let offered = control >> 1 & 7;
        let vector_bits = (1 << offered.min((control & MSI_GRANTED) >> 4)) - 1;
        let data = self.word(capability + MSI_DATA) & !vector_bits | vector & vector_bits;
        Some((u64::from_le_bytes(self.get(capability + MSI_ADDRESS)), data.into()))
    }
}

impl fmt::Display for InterruptMode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Intx => "INTx",
            Self::Msi => "MSI",
            Self::Msix => "MSI-X",
        })
    }
}
