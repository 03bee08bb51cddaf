//! The PHY, whose link is always up at a gigabit, and the EEPROM.

use serde::{Deserialize, Serialize};

const PHY_ADDRESS: u32 = 1;
const MDIC_WRITE: u32 = 1 << 26;
const MDIC_READY: u32 = 1 << 28;
const MDIC_ERROR: u32 = 1 << 30;

const CONTROL: usize = 0;
const PAGE: usize = 22;
const RESET_AND_RESTART_NEGOTIATION: u16 = 1 << 15 | 1 << 9;
/// The status, the two IDs of an 82574's BME1000, the partner's abilities, the negotiation's expansion, the gigabit
/// status, the extended status, and the copper status.
const READ_ONLY: [(usize, u16); 8] = [
    (1, 0x796d),
    (2, 0x0141),
    (3, 0x0cb1),
    (5, 0x41e1),
    (6, 0x0001),
    (10, 0x3c00),
    (15, 0x3000),
    (17, 0xac00),
];

#[derive(Serialize, Deserialize)]
pub struct Phy([u16; 32]);

impl Default for Phy {
    fn default() -> Self {
        let mut registers = [0; 32];
        // It negotiates, and offers every speed.
        (registers[CONTROL], registers[4], registers[9]) = (0x1140, 0x0de1, 0x0300);
        Self(registers)
    }
}

impl Phy {
    /// Carries out a write to MDIC. Returns what that then reads as, and whether the link was negotiated again.
    pub fn access(&mut self, mdic: u32) -> (u32, bool) {
        let (index, data) = ((mdic >> 16 & 0x1f) as usize, (mdic & 0xffff) as u16);
        if mdic >> 21 & 0x1f != PHY_ADDRESS {
            return (mdic | MDIC_READY | MDIC_ERROR, false);
        }
        // The further pages hold only tuning.
        let exists = index < 16 || index == PAGE || self.0[PAGE] == 0;
        if mdic & MDIC_WRITE == 0 {
            let fixed = READ_ONLY.iter().find(|it| it.0 == index).map(|it| it.1);
            let value = if exists { fixed.unwrap_or(self.0[index]) } else { 0 };
            return (mdic & !0xffff | MDIC_READY | u32::from(value), false);
        }
        let self_clearing = if index == CONTROL { RESET_AND_RESTART_NEGOTIATION } else { 0 };
        if exists {
            self.0[index] = data & !self_clearing;
        }
        (mdic | MDIC_READY, data & self_clearing != 0)
    }
}

/// Drivers refuse an EEPROM whose first 64 words have another sum than 0xbaba.
pub fn eeprom_word([a, b, c, d, e, f]: [u8; 6], index: u32) -> u16 {
    const NO_OTHER_ADDRESS: usize = 0x37;
    let mut words = [0; 64];
    words[..3].copy_from_slice(&[[a, b], [c, d], [e, f]].map(u16::from_le_bytes));
    (words[0x0d], words[0x0e], words[NO_OTHER_ADDRESS]) = (0x10d3, 0x8086, 0xffff);
    // FreeBSD rewrites the EEPROM unless it has room for five MSI-X vectors.
    words[0x1b] = 4 << 7;
    words[63] = words.iter().fold(0xbaba_u16, |rest, word| rest.wrapping_sub(*word));
    words.get(index as usize).copied().unwrap_or(0xffff)
}
