//! Filters the frames for the guest, and writes them in any of the three formats of descriptor.

use vm_memory::{Bytes, GuestAddress};

use super::registers::{CardRegisters, PSRCTL, RCTL, RECEIVE_RING, RFCTL};
use super::ring::Ring;
use crate::GuestMemory;

const UNICAST_PROMISCUOUS: u32 = 1 << 3;
const PACKET_SPLIT: u32 = 1 << 10;
const ACCEPT_BROADCAST: u32 = 1 << 15;
const BUFFER_SIZE_EXTENSION: u32 = 1 << 25;
const STRIP_CRC: u32 = 1 << 26;
const RFCTL_EXTENDED: u32 = 1 << 15;

const DONE: u8 = 1 << 0;
const END_OF_PACKET: u8 = 1 << 1;
const SHORTEST: usize = 60;
/// An Ethernet frame with a VLAN tag and a CRC. The back ends send none that is longer.
const LONGEST: usize = 1522;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Legacy,
    Extended,
    /// Linux uses it with a large MTU.
    Split,
}

/// The receiver's settings, as they were at one moment.
pub struct Receiver {
    pub ring: Ring,
    control: u32,
    format: Format,
    /// Of a descriptor's buffers.
    sizes: [usize; 2],
    addresses: Vec<[u8; 6]>,
}

impl Receiver {
    pub fn new(registers: &CardRegisters) -> Option<Self> {
        let [control, split] = [RCTL, PSRCTL].map(|it| registers.get(it));
        let unit = if control & BUFFER_SIZE_EXTENSION == 0 { 2048 } else { 32768 };
        let whole = [unit >> (control >> 16 & 3), 0];
        let (format, size, sizes) = match () {
            () if control & PACKET_SPLIT != 0 => (
                Format::Split,
                32,
                [(split & 0x7f) << 7, (split >> 8 & 0x3f) << 10].map(|it| it as usize),
            ),
            () if registers.get(RFCTL) & RFCTL_EXTENDED != 0 => (Format::Extended, 16, whole),
            () => (Format::Legacy, 16, whole),
        };
        let ring = registers.ring(RECEIVE_RING, size).filter(|_| sizes[0] > 0)?;
        Some(Self { ring, control, format, sizes, addresses: registers.addresses() })
    }

    pub fn has_room(&self) -> bool {
        self.ring.available() as usize * (self.sizes[0] + self.sizes[1]) >= LONGEST
    }

    /// Every multicast frame passes, since the real filter is not exact either.
    pub fn wants(&self, frame: &[u8]) -> bool {
        match frame.first_chunk().filter(|_| frame.len() <= LONGEST - 4) {
            None => false,
            Some([0xff, 0xff, 0xff, 0xff, 0xff, 0xff]) => self.control & ACCEPT_BROADCAST != 0,
            Some(to) => {
                to[0] & 1 != 0
                    || self.control & UNICAST_PROMISCUOUS != 0
                    || self.addresses.contains(to)
            }
        }
    }

    /// Pads `frame`. Drivers cut the CRC off unread, so it is zero.
    pub fn deliver(&mut self, frame: &mut Vec<u8>, memory: &GuestMemory) -> Option<()> {
        frame.resize(
            frame.len().max(SHORTEST) + if self.control & STRIP_CRC == 0 { 4 } else { 0 },
            0,
        );
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let descriptor = self.ring.pop()?;
            let buffers: [u64; 2] = memory.read_obj(GuestAddress(descriptor)).ok()?;
            let mut lengths = [[0; 2]; 2];
            for ((address, size), len) in buffers.into_iter().zip(self.sizes).zip(&mut lengths) {
                let part = rest.split_off(..size.min(rest.len()))?;
                if !part.is_empty() {
                    memory.write_slice(part, GuestAddress(address)).ok()?;
                }
                *len = u16::try_from(part.len()).ok()?.to_le_bytes();
            }
            self.write_back(descriptor, lengths, rest.is_empty(), memory)?;
        }
        Some(())
    }

    fn write_back(
        &self,
        descriptor: u64,
        lengths: [[u8; 2]; 2],
        is_last: bool,
        memory: &GuestMemory,
    ) -> Option<()> {
        let mut bytes = [0; 32];
        let (written, length, status) = match self.format {
            Format::Legacy => (8..16, 8, 12),
            Format::Extended => (0..16, 12, 8),
            Format::Split => (0..32, 12, 8),
        };
        bytes[length..][..2].copy_from_slice(&lengths[0]);
        bytes[18..20].copy_from_slice(&lengths[1]);
        let start = GuestAddress(descriptor + written.start as u64);
        memory.write_slice(&bytes[written], start).ok()?;
        // A driver that polls must see the status last.
        let flags = DONE | if is_last { END_OF_PACKET } else { 0 };
        memory
            .store(flags, GuestAddress(descriptor + status), std::sync::atomic::Ordering::Release)
            .ok()
    }
}
