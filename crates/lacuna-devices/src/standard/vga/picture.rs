//! Turns video RAM into rows of pixels, in text modes, in 16 and 256 colours, and in VBE's modes.

use std::sync::Arc;

use lacuna_protocol::desktop::{PIXEL, Size};
use parking_lot::Mutex;
use vm_memory::{Bytes, GuestAddress};
use zeroize::Zeroizing;

use super::registers::*;
use crate::GuestMemory;
use crate::screen::PolledPicture;

/// All that VGA's own modes can address.
const PLANES_SIZE: usize = 256 << 10;
const BLACK: Pixel = [0, 0, 0, 0xff];

// The CRTC's registers, and the attribute controller's.
const CR_LAST_COLUMN: usize = 0x01;
const CR_OVERFLOW: usize = 0x07;
const CR_MAXIMUM_SCAN_LINE: usize = 0x09;
const CR_CURSOR_START: usize = 0x0a;
const CR_CURSOR_END: usize = 0x0b;
const CR_START_ADDRESS: usize = 0x0c;
const CR_CURSOR_ADDRESS: usize = 0x0e;
const CR_LAST_LINE: usize = 0x12;
const CR_OFFSET: usize = 0x13;
const AR_MODE: usize = 0x10;
const AR_PLANE_ENABLE: usize = 0x12;
const AR_COLOR_SELECT: usize = 0x14;

type Pixel = [u8; PIXEL];

pub struct VgaPicture {
    live: Arc<Mutex<VgaRegisters>>,
    ram: GuestMemory,
    /// As at the start of this frame.
    registers: VgaRegisters,
    /// A copy of the planes, or of one row of a VBE mode.
    bytes: Zeroizing<Vec<u8>>,
}

/// The colour of a pixel of the eight that one address of the planes holds.
fn planar(planes: &[u8], x: usize) -> u8 {
    (0..).zip(planes).map(|(plane, byte)| (byte >> (7 - x % 8) & 1) << plane).sum()
}

impl VgaPicture {
    pub fn new(live: Arc<Mutex<VgaRegisters>>, ram: GuestMemory) -> Self {
        Self { live, ram, registers: VgaRegisters::default(), bytes: Zeroizing::default() }
    }

    fn is_text(&self) -> bool {
        self.registers.graphics[GR_MISCELLANEOUS] & 1 == 0
    }

    /// How many pixels one address of the planes gives.
    fn cell_width(&self) -> usize {
        const COLORS_256: u8 = 0x40;
        match self.is_text() {
            true => 9 - usize::from(self.registers.sequencer[SR_CLOCKING] & 1),
            false if self.registers.graphics[GR_MODE] & COLORS_256 != 0 => 4,
            false => 8,
        }
    }

    /// How many scan lines show one row of addresses.
    fn cell_height(&self) -> u32 {
        let register = self.registers.crtc[CR_MAXIMUM_SCAN_LINE];
        u32::from((register & 0x1f) + 1) << (register >> 7)
    }

    fn address(&self, register: usize) -> usize {
        usize::from(self.registers.crtc[register]) << 8
            | usize::from(self.registers.crtc[register + 1])
    }

    fn sixteen_colors(&self) -> [Pixel; 16] {
        let attributes = &self.registers.attributes;
        let from_select = if attributes[AR_MODE] & 0x80 != 0 { 0xf0 } else { 0xc0 };
        std::array::from_fn(|index| {
            let entry = attributes[index & usize::from(attributes[AR_PLANE_ENABLE] & 0xf)];
            self.registers
                .color(entry & !from_select | attributes[AR_COLOR_SELECT] << 4 & from_select)
        })
    }

    /// A character's dots in one scan line, from the highest bit down, and its two colours.
    fn text_cell(&self, address: usize, line: u8) -> (u16, [u8; 2]) {
        const LINE_GRAPHICS: u8 = 0x04;
        const BLINKS: u8 = 0x08;
        const CURSOR_OFF: u8 = 0x20;
        let VgaRegisters { crtc, attributes, sequencer, .. } = &self.registers;
        let [character, attribute] = [0, 1].map(|plane| self.bytes[4 * address + plane]);
        let fonts = usize::from(sequencer[SR_FONTS]);
        let font = if attribute & 8 == 0 {
            (fonts & 3) << 1 | fonts >> 4 & 1
        } else {
            fonts >> 1 & 6 | fonts >> 5 & 1
        };
        let dots =
            self.bytes[4 * (font * 0x2000 + 32 * usize::from(character) + usize::from(line)) + 2];
        let joins = attributes[AR_MODE] & LINE_GRAPHICS != 0 && (0xc0..0xe0).contains(&character);
        let has_cursor = address == self.address(CR_CURSOR_ADDRESS)
            && crtc[CR_CURSOR_START] & CURSOR_OFF == 0
            && (crtc[CR_CURSOR_START] & 0x1f..=crtc[CR_CURSOR_END] & 0x1f).contains(&line);
        let dots = if has_cursor {
            u16::MAX
        } else {
            u16::from_be_bytes([dots, if joins { dots << 7 } else { 0 }])
        };
        let background = attribute >> 4 & if attributes[AR_MODE] & BLINKS != 0 { 7 } else { 15 };
        (dots, [background, attribute & 0xf])
    }

    fn read_vga_row(&self, y: u32, row: &mut [Pixel]) {
        let (colors, width) = (self.sixteen_colors(), self.cell_width());
        let (row_index, line) =
            if self.is_text() { (y / self.cell_height(), y % self.cell_height()) } else { (y, 0) };
        let first = self.address(CR_START_ADDRESS)
            + row_index as usize * 2 * usize::from(self.registers.crtc[CR_OFFSET]);
        for (address, cell) in (first..).zip(row.chunks_mut(width)) {
            let address = address % (PLANES_SIZE / 4);
            let planes = &self.bytes[4 * address..][..4];
            let text =
                self.is_text().then(|| self.text_cell(address, (line % 32).to_le_bytes()[0]));
            for (x, pixel) in cell.iter_mut().enumerate() {
                *pixel = match text {
                    Some((dots, pair)) => colors[usize::from(pair[usize::from(dots << x >> 15)])],
                    None if width == 4 => self.registers.color(planes[x]),
                    None => colors[usize::from(planar(planes, x))],
                };
            }
        }
    }

    fn read_vbe_row(&mut self, y: u32, row: &mut [Pixel]) -> Option<()> {
        let vbe = self.registers.vbe;
        let start = (y as usize + usize::from(vbe[VBE_Y_OFFSET])) * self.registers.vbe_stride();
        let start = GuestAddress((start + self.registers.vbe_bytes(vbe[VBE_X_OFFSET])) as u64);
        if vbe[VBE_DEPTH] == 32 {
            return self.ram.read_slice(row.as_flattened_mut(), start).ok();
        }
        self.bytes.resize(self.registers.vbe_bytes(vbe[VBE_WIDTH].next_multiple_of(8)), 0);
        self.ram.read_slice(&mut self.bytes, start).ok()?;
        let (bytes, colors) = (&self.bytes, self.sixteen_colors());
        let field = |x: usize, shift: u32, bits: u32| {
            let value =
                u16::from_le_bytes([bytes[2 * x], bytes[2 * x + 1]]) >> shift & ((1 << bits) - 1);
            (value << (8 - bits) | value >> (2 * bits - 8)).to_le_bytes()[0]
        };
        for (x, pixel) in row.iter_mut().enumerate() {
            *pixel = match vbe[VBE_DEPTH] {
                4 => colors[usize::from(planar(&bytes[x / 8 * 4..][..4], x))],
                8 => self.registers.color(bytes[x]),
                15 => [field(x, 0, 5), field(x, 5, 5), field(x, 10, 5), 0xff],
                16 => [field(x, 0, 5), field(x, 5, 6), field(x, 11, 5), 0xff],
                24 => [bytes[3 * x], bytes[3 * x + 1], bytes[3 * x + 2], 0xff],
                _ => return None,
            };
        }
        Some(())
    }
}

impl PolledPicture for VgaPicture {
    fn begin_frame(&mut self) -> Size {
        self.registers = self.live.lock().clone();
        let VgaRegisters { crtc, vbe, .. } = self.registers;
        if self.registers.uses_vbe() {
            let [width, height] = [0, 1].map(|side| vbe[VBE_WIDTH + side].min(VBE_LIMITS[side]));
            self.registers.vbe[VBE_WIDTH] = width;
            self.registers.vbe[VBE_VIRTUAL_WIDTH] = vbe[VBE_VIRTUAL_WIDTH].max(vbe[VBE_WIDTH]);
            self.registers.vbe[VBE_DEPTH] = vbe[VBE_DEPTH].min(VBE_LIMITS[2] + 1);
            return Size { width: width.into(), height: height.into() };
        }
        self.bytes.resize(PLANES_SIZE, 0);
        let _ = self.ram.read_slice(&mut self.bytes, GuestAddress(0));
        let overflow = u32::from(crtc[CR_OVERFLOW]);
        let lines =
            (u32::from(crtc[CR_LAST_LINE]) | (overflow & 2) << 7 | (overflow & 0x40) << 3) + 1;
        Size {
            width: u32::try_from((usize::from(crtc[CR_LAST_COLUMN]) + 1) * self.cell_width())
                .unwrap_or(0),
            height: if self.is_text() { lines } else { lines / self.cell_height() },
        }
    }

    fn read_row(&mut self, y: u32, row: &mut [u8]) {
        let row = row.as_chunks_mut().0;
        let drawn = match self.registers.uses_vbe() {
            true => self.read_vbe_row(y, row),
            false => self.registers.is_lit().then(|| self.read_vga_row(y, row)),
        };
        drawn.unwrap_or_else(|| row.fill(BLACK));
    }
}
