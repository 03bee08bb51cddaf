//! The window below 1 MiB, through which the graphics controller reaches the four planes. In video RAM, the four bytes
//! that share an address lie together.

use std::ops::Range;

use vm_memory::{Bytes, GuestAddress};

use super::registers::*;
use crate::GuestMemory;

pub const LEGACY_WINDOW: Range<u64> = 0xa_0000..0xc_0000;

enum Place {
    /// One byte of video RAM, and the plane that could mask it.
    Byte(u64, Option<u64>),
    Planes(GuestAddress),
}

/// `is_odd_even` is set for text, whose characters and attributes alternate between two planes.
fn locate(registers: &VgaRegisters, offset: u64, is_odd_even: bool) -> Option<Place> {
    const CHAIN_4: u8 = 0x08;
    if registers.uses_vbe() {
        let address =
            (offset < 0x1_0000).then_some(u64::from(registers.vbe[VBE_BANK]) << 16 | offset)?;
        let is_planar = registers.vbe[VBE_DEPTH] == 4;
        return Some(if is_planar {
            Place::Planes(GuestAddress(4 * address))
        } else {
            Place::Byte(address, None)
        });
    }
    let (start, len) = match registers.graphics[GR_MISCELLANEOUS] >> 2 & 3 {
        0 => (0, 0x2_0000),
        1 => (0, 0x1_0000),
        2 => (0x1_0000, 0x8000),
        _ => (0x1_8000, 0x8000),
    };
    let address = offset.checked_sub(start).filter(|it| *it < len)?;
    Some(if registers.sequencer[SR_MEMORY_MODE] & CHAIN_4 != 0 {
        Place::Byte(address, Some(address % 4))
    } else if is_odd_even {
        let plane = u64::from(registers.graphics[GR_READ_MAP] & 2) | address & 1;
        Place::Byte(address / 2 * 4 + plane, Some(plane))
    } else {
        Place::Planes(GuestAddress(4 * address))
    })
}

/// All ones in the byte of each plane whose bit is set.
fn spread(bits: u8) -> u32 {
    u32::from_le_bytes([0, 1, 2, 3].map(|plane| (bits >> plane & 1) * 0xff))
}

pub fn read(registers: &mut VgaRegisters, ram: &GuestMemory, offset: u64) -> Option<u8> {
    const ODD_EVEN: u8 = 0x10;
    const COMPARES: u8 = 0x08;
    let graphics = registers.graphics;
    match locate(registers, offset, graphics[GR_MODE] & ODD_EVEN != 0)? {
        Place::Byte(address, _) => return ram.read_obj(GuestAddress(address)).ok(),
        Place::Planes(address) => registers.latches = ram.read_obj(address).ok()?,
    }
    if graphics[GR_MODE] & COMPARES == 0 {
        return Some(registers.latches[usize::from(graphics[GR_READ_MAP] % 4)]);
    }
    let differences = u32::from_le_bytes(registers.latches) ^ spread(graphics[GR_COLOR_COMPARE]);
    let [a, b, c, d] = (differences & spread(graphics[GR_COLOR_DONT_CARE])).to_le_bytes();
    Some(!(a | b | c | d))
}

pub fn write(registers: &VgaRegisters, ram: &GuestMemory, offset: u64, value: u8) -> Option<()> {
    const SEQUENTIAL: u8 = 0x04;
    let map_mask = registers.sequencer[SR_MAP_MASK];
    match locate(registers, offset, registers.sequencer[SR_MEMORY_MODE] & SEQUENTIAL == 0)? {
        Place::Byte(_, Some(plane)) if map_mask >> plane & 1 == 0 => None,
        Place::Byte(address, _) => ram.write_obj(value, GuestAddress(address)).ok(),
        Place::Planes(address) => {
            let kept = ram.read_obj::<u32>(address).ok()? & !spread(map_mask);
            ram.write_obj(kept | combine(registers, value) & spread(map_mask), address).ok()
        }
    }
}

/// What the write mode makes of a byte and the latches.
fn combine(registers: &VgaRegisters, value: u8) -> u32 {
    let (graphics, latches) = (&registers.graphics, u32::from_le_bytes(registers.latches));
    let in_each = |byte| u32::from_le_bytes([byte; 4]);
    let rotated = value.rotate_right((graphics[GR_ROTATE] & 7).into());
    let (color, bit_mask) = (spread(graphics[GR_SET_RESET]), graphics[GR_BIT_MASK]);
    let (data, bit_mask) = match graphics[GR_MODE] & 3 {
        0 => {
            let forced = spread(graphics[GR_ENABLE_SET_RESET]);
            (in_each(rotated) & !forced | color & forced, bit_mask)
        }
        1 => return latches,
        2 => (spread(value), bit_mask),
        _ => (color, bit_mask & rotated),
    };
    let result = [data, data & latches, data | latches, data ^ latches]
        [usize::from(graphics[GR_ROTATE] >> 3 & 3)];
    result & in_each(bit_mask) | latches & !in_each(bit_mask)
}
