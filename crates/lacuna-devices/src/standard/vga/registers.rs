//! VGA's registers, and those of Bochs's extension for VBE.

use serde::{Deserialize, Serialize};

pub const VIDEO_RAM_SIZE: usize = 16 << 20;

// The sequencer's registers, and the graphics controller's.
pub const SR_CLOCKING: usize = 1;
pub const SR_MAP_MASK: usize = 2;
pub const SR_FONTS: usize = 3;
pub const SR_MEMORY_MODE: usize = 4;
pub const GR_SET_RESET: usize = 0;
pub const GR_ENABLE_SET_RESET: usize = 1;
pub const GR_COLOR_COMPARE: usize = 2;
pub const GR_ROTATE: usize = 3;
pub const GR_READ_MAP: usize = 4;
pub const GR_MODE: usize = 5;
pub const GR_MISCELLANEOUS: usize = 6;
pub const GR_COLOR_DONT_CARE: usize = 7;
pub const GR_BIT_MASK: usize = 8;

const VBE_ID: usize = 0;
pub const VBE_WIDTH: usize = 1;
pub const VBE_HEIGHT: usize = 2;
pub const VBE_DEPTH: usize = 3;
const VBE_ENABLE: usize = 4;
pub const VBE_BANK: usize = 5;
pub const VBE_VIRTUAL_WIDTH: usize = 6;
const VBE_VIRTUAL_HEIGHT: usize = 7;
pub const VBE_X_OFFSET: usize = 8;
pub const VBE_Y_OFFSET: usize = 9;
const VBE_MEMORY: usize = 10;
const VBE_ENABLED: u16 = 0x01;
const VBE_TELLS_LIMITS: u16 = 0x02;
const VBE_WIDE_DAC: u16 = 0x20;
const VBE_KEEPS_MEMORY: u16 = 0x80;
/// The largest width, height and depth.
pub const VBE_LIMITS: [u16; 3] = [2560, 1600, 32];

/// In the attribute controller's index. Without it, the screen is blank.
const PALETTE_IS_IN_USE: u8 = 0x20;

/// Registers behind a port for an index, and one for data.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Indexed {
    index: u8,
    values: [u8; 32],
}

impl Indexed {
    fn selected(&mut self) -> &mut u8 {
        &mut self.values[usize::from(self.index) % 32]
    }
}

impl std::ops::Index<usize> for Indexed {
    type Output = u8;

    fn index(&self, index: usize) -> &u8 {
        &self.values[index]
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct VgaRegisters {
    miscellaneous: u8,
    pub sequencer: Indexed,
    pub graphics: Indexed,
    pub crtc: Indexed,
    pub attributes: Indexed,
    attribute_data_is_next: bool,
    is_in_retrace: bool,
    /// Red, green and blue of each colour.
    palette: [[[u8; 3]; 16]; 16],
    /// Of the next component to read, and to write.
    palette_positions: [u16; 2],
    pub latches: [u8; 4],
    pub vbe_index: u16,
    pub vbe: [u16; VBE_MEMORY],
}

impl VgaRegisters {
    pub fn uses_vbe(&self) -> bool {
        self.vbe[VBE_ENABLE] & VBE_ENABLED != 0
    }

    pub fn is_lit(&self) -> bool {
        const SCREEN_OFF: u8 = 0x20;
        self.uses_vbe()
            || self.attributes.index & PALETTE_IS_IN_USE != 0
                && self.sequencer[SR_CLOCKING] & SCREEN_OFF == 0
    }

    /// In bytes of video RAM. With four bits, a byte of each plane holds eight pixels.
    pub fn vbe_stride(&self) -> usize {
        self.vbe_bytes(self.vbe[VBE_VIRTUAL_WIDTH].max(self.vbe[VBE_WIDTH]))
    }

    pub fn vbe_bytes(&self, pixels: u16) -> usize {
        usize::from(pixels) * usize::from(self.vbe[VBE_DEPTH]).next_multiple_of(4) / 8
    }

    /// As blue, green, red and alpha.
    pub fn color(&self, index: u8) -> [u8; 4] {
        let is_wide = self.vbe[VBE_ENABLE] & VBE_WIDE_DAC != 0;
        let widen = |it: u8| if is_wide { it } else { it << 2 | it >> 4 & 3 };
        let [red, green, blue] = self.palette.as_flattened()[usize::from(index)].map(widen);
        [blue, green, red, 0xff]
    }

    fn next_component(&mut self, is_write: bool) -> &mut u8 {
        let position = &mut self.palette_positions[usize::from(is_write)];
        let current = *position % 768;
        *position = (current + 1) % 768;
        &mut self.palette.as_flattened_mut().as_flattened_mut()[usize::from(current)]
    }

    /// The CRTC answers at the monochrome ports or at the colour ones.
    fn as_color_port(&self, port: u16) -> u16 {
        let is_color = self.miscellaneous & 1 != 0;
        match port & !0xf {
            0x3b0 if !is_color => port + 0x20,
            0x3d0 if !is_color => 0,
            _ => port,
        }
    }

    pub fn read_port(&mut self, port: u16) -> u8 {
        const RETRACE: u8 = 0x09;
        match self.as_color_port(port) {
            0x3c0 => self.attributes.index,
            0x3c1 => *self.attributes.selected(),
            0x3c2 | 0x3c7 | 0x3ca => 0,
            0x3c4 => self.sequencer.index,
            0x3c5 => *self.sequencer.selected(),
            0x3c8 => (self.palette_positions[1] / 3).to_le_bytes()[0],
            0x3c9 => *self.next_component(false),
            0x3cc => self.miscellaneous,
            0x3ce => self.graphics.index,
            0x3cf => *self.graphics.selected(),
            0x3d4 => self.crtc.index,
            0x3d5 => *self.crtc.selected(),
            // A guest that waits for either state of the beam gets it at its next read.
            0x3da => {
                (self.attribute_data_is_next, self.is_in_retrace) = (false, !self.is_in_retrace);
                if self.is_in_retrace { RETRACE } else { 0 }
            }
            _ => 0xff,
        }
    }

    pub fn write_port(&mut self, port: u16, value: u8) {
        match self.as_color_port(port) {
            0x3c0 => {
                self.attribute_data_is_next ^= true;
                match self.attribute_data_is_next {
                    true => self.attributes.index = value & 0x3f,
                    false => *self.attributes.selected() = value,
                }
            }
            0x3c2 => self.miscellaneous = value,
            0x3c4 => self.sequencer.index = value,
            0x3c5 => *self.sequencer.selected() = value,
            0x3c7 => self.palette_positions[0] = 3 * u16::from(value),
            0x3c8 => self.palette_positions[1] = 3 * u16::from(value),
            0x3c9 => *self.next_component(true) = value,
            0x3ce => self.graphics.index = value,
            0x3cf => *self.graphics.selected() = value,
            0x3d4 => self.crtc.index = value,
            0x3d5 => *self.crtc.selected() = value,
            _ => {}
        }
    }

    pub fn read_vbe(&self, index: usize) -> u16 {
        const LATEST_ID: u16 = 0xb0c5;
        let fit = |value: usize| value.try_into().unwrap_or(u16::MAX);
        match index {
            VBE_ID if self.vbe[VBE_ID] == 0 => LATEST_ID,
            VBE_WIDTH..=VBE_DEPTH if self.vbe[VBE_ENABLE] & VBE_TELLS_LIMITS != 0 => {
                VBE_LIMITS[index - VBE_WIDTH]
            }
            VBE_VIRTUAL_HEIGHT => fit(VIDEO_RAM_SIZE / self.vbe_stride().max(1)),
            VBE_MEMORY => fit(VIDEO_RAM_SIZE >> 16),
            _ => self.vbe.get(index).copied().unwrap_or(0),
        }
    }

    /// Returns how many bytes of video RAM are to be cleared.
    pub fn write_vbe(&mut self, index: usize, value: u16) -> usize {
        let used_vbe = self.uses_vbe();
        self.vbe.get_mut(index).into_iter().for_each(|register| *register = value);
        if used_vbe || !self.uses_vbe() {
            return 0;
        }
        self.vbe[VBE_VIRTUAL_WIDTH] = self.vbe[VBE_WIDTH];
        self.vbe[VBE_X_OFFSET..].fill(0);
        let picture = self.vbe_stride() * usize::from(self.vbe[VBE_HEIGHT]);
        if value & VBE_KEEPS_MEMORY == 0 { picture.min(VIDEO_RAM_SIZE) } else { 0 }
    }
}
