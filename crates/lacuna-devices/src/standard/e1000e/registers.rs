//! The registers of chapter 10 of the 82574's datasheet.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::phy::{Phy, eeprom_word};
use super::ring::Ring;
use super::transmit::Contexts;
use crate::GuestMemory;
use crate::standard::{Registers, Request, Write};

/// Its two ports reach the registers by their addresses.
pub const PORT_BAR: usize = 2;

const CTRL: u32 = 0x0000;
const STATUS: u32 = 0x0008;
const EECD: u32 = 0x0010;
const EERD: u32 = 0x0014;
const CTRL_EXT: u32 = 0x0018;
const MDIC: u32 = 0x0020;
const ICR: u32 = 0x00c0;
const ICS: u32 = 0x00c8;
const IMS: u32 = 0x00d0;
const IMC: u32 = 0x00d8;
const IAM: u32 = 0x00e0;
pub const RCTL: u32 = 0x0100;
const TCTL: u32 = 0x0400;
const PBA: u32 = 0x1000;
const EEMNGCTL: u32 = 0x1010;
const EEWR: u32 = 0x102c;
pub const PSRCTL: u32 = 0x2170;
pub const RFCTL: u32 = 0x5008;
const RAL: u32 = 0x5400;
/// The statistics, which a read clears.
const COUNTERS: std::ops::Range<u32> = 0x4000..0x4200;
/// What lies beyond reads as zero.
const END: u32 = 0x6000;

/// The first register of each ring, which its high address, length, head and tail follow.
pub const RECEIVE_RING: u32 = 0x2800;
pub const TRANSMIT_RING: u32 = 0x3800;
const LENGTH: u32 = 0x08;
const HEAD: u32 = 0x10;
const TAIL: u32 = 0x18;

const CTRL_GIO_MASTER_DISABLE: u32 = 1 << 2;
const CTRL_RST: u32 = 1 << 26;
const CTRL_PHY_RST: u32 = 1 << 31;
/// Full duplex, with a link, at a gigabit.
const STATUS_LINK: u32 = 0x83;
const STATUS_GIO_MASTER: u32 = 1 << 19;
const EECD_REQUEST: u32 = 1 << 6;
const EECD_PRESENT_AND_READ: u32 = 3 << 8;
const EEPROM_DONE: u32 = 1 << 1;
const CTRL_EXT_SELF_CLEARING: u32 = 3 << 12;
const CTRL_EXT_IAME: u32 = 1 << 27;
const CONFIGURATION_DONE: u32 = 1 << 18;
const ENABLE: u32 = 1 << 1;
const ADDRESS_VALID: u32 = 1 << 31;
const ICR_LSC: u32 = 1 << 2;
const ICR_INT_ASSERTED: u32 = 1 << 31;

#[derive(Serialize, Deserialize)]
pub struct CardRegisters {
    mac: [u8; 6],
    /// By their addresses. Most only hold what was written.
    values: BTreeMap<u32, u32>,
    port_address: u32,
    phy: Phy,
    /// A real link comes up long after the driver has cleared old interrupts, so this one waits until it listens.
    #[serde(default)]
    has_new_link: bool,
    pub contexts: Contexts,
}

impl CardRegisters {
    pub fn new(mac: [u8; 6]) -> Self {
        let [a, b, c, d, e, f] = mac;
        let [low, high] = [[a, b, c, d], [e, f, 0, 0]].map(u32::from_le_bytes);
        let values = [
            (PBA, 0x0014_0014),
            (PSRCTL, 0x0004_0402),
            (RAL, low),
            (RAL + 4, high | ADDRESS_VALID),
        ];
        Self {
            mac,
            values: values.into(),
            port_address: 0,
            phy: Phy::default(),
            has_new_link: false,
            contexts: Contexts::default(),
        }
    }

    pub fn get(&self, address: u32) -> u32 {
        self.values.get(&address).copied().unwrap_or(0)
    }

    fn set(&mut self, address: u32, value: u32) {
        self.values.insert(address, value);
    }

    pub fn interrupt(&mut self, causes: u32) {
        self.set(ICR, self.get(ICR) | causes & !ICR_INT_ASSERTED);
    }

    pub fn count(&mut self, counter: u32, more: usize) {
        self.set(counter, self.get(counter).saturating_add(more.try_into().unwrap_or(0)));
    }

    /// `None` unless it is enabled, and its registers make sense. `size` is that of a descriptor.
    pub fn ring(&self, first: u32, size: u32) -> Option<Ring> {
        let control = self.get(if first == RECEIVE_RING { RCTL } else { TCTL });
        let base = u64::from(self.get(first + 4)) << 32 | u64::from(self.get(first) & !0xf);
        let count = (self.get(first + LENGTH) & 0xf_ff80) / size;
        let [head, tail] = [HEAD, TAIL].map(|it| self.get(first + it) & 0xffff);
        // Some drivers set the tail one past the end.
        (control & ENABLE != 0 && head < count && tail <= count).then(|| Ring {
            base,
            size,
            count,
            head,
            tail: tail % count,
        })
    }

    /// Moves the head on, unless the driver has moved it meanwhile.
    pub fn advance(&mut self, first: u32, before: Ring, after: Ring) -> bool {
        let is_same = self.ring(first, before.size).is_some_and(|now| now.head == before.head);
        is_same.then(|| self.set(first + HEAD, after.head)).is_some()
    }

    /// The unicast addresses that the card answers to.
    pub fn addresses(&self) -> Vec<[u8; 6]> {
        let pairs = (0..16).map(|index| [0, 4].map(|half| self.get(RAL + 8 * index + half)));
        let address = |[low, high]: [u32; 2]| {
            let ([a, b, c, d], [e, f, ..]) = (low.to_le_bytes(), high.to_le_bytes());
            (high & ADDRESS_VALID != 0).then_some([a, b, c, d, e, f])
        };
        pairs.filter_map(address).collect()
    }

    fn read_causes(&mut self) -> u32 {
        let is_asserted = self.interrupt_causes() != 0;
        if is_asserted && self.get(CTRL_EXT) & CTRL_EXT_IAME != 0 {
            self.set(IMS, self.get(IMS) & !self.get(IAM));
        }
        self.values.remove(&ICR).unwrap_or(0) | if is_asserted { ICR_INT_ASSERTED } else { 0 }
    }

    fn read_at(&mut self, address: u32) -> u32 {
        let value = self.get(address);
        match address {
            STATUS if self.get(CTRL) & CTRL_GIO_MASTER_DISABLE != 0 => STATUS_LINK,
            STATUS => STATUS_LINK | STATUS_GIO_MASTER,
            // A request for the EEPROM is granted at once.
            EECD => ((value & EECD_REQUEST) * 3) | EECD_PRESENT_AND_READ,
            EEMNGCTL => CONFIGURATION_DONE,
            EEWR => EEPROM_DONE,
            ICR => self.read_causes(),
            ICS => self.get(ICR),
            _ if COUNTERS.contains(&address) => self.values.remove(&address).unwrap_or(0),
            _ => value,
        }
    }

    fn write_at(&mut self, address: u32, access: Write) -> Option<Request> {
        let value = access.over(self.get(address));
        match address {
            CTRL if value & CTRL_RST != 0 => {
                *self = Self { phy: std::mem::take(&mut self.phy), ..Self::new(self.mac) };
                return Some(Request::Reset);
            }
            CTRL => {
                self.has_new_link |= value & CTRL_PHY_RST != 0;
                self.set(CTRL, value & !CTRL_PHY_RST);
            }
            CTRL_EXT => self.set(CTRL_EXT, value & !CTRL_EXT_SELF_CLEARING),
            EERD => {
                let word = eeprom_word(self.mac, value >> 2 & 0x3fff);
                self.set(EERD, u32::from(word) << 16 | value & 0xfffc | EEPROM_DONE);
            }
            MDIC => {
                let (answer, has_negotiated) = self.phy.access(value);
                self.set(MDIC, answer);
                self.has_new_link |= has_negotiated;
            }
            ICR => self.set(ICR, self.get(ICR) & !access.value),
            ICS => self.interrupt(access.value),
            IMS => self.set(IMS, self.get(IMS) | access.value),
            IMC => self.set(IMS, self.get(IMS) & !access.value),
            _ if address < END => self.set(address, value),
            _ => {}
        }
        if self.get(IMS) & ICR_LSC != 0 && std::mem::take(&mut self.has_new_link) {
            self.interrupt(ICR_LSC);
        }
        match address {
            RCTL | TCTL if value & ENABLE == 0 => Some(Request::Stop),
            RCTL | TCTL => Some(Request::Serve),
            _ => [RECEIVE_RING + TAIL, TRANSMIT_RING + TAIL]
                .contains(&address)
                .then_some(Request::Serve),
        }
    }
}

impl Registers for CardRegisters {
    fn read(&mut self, bar: usize, offset: u32) -> u32 {
        match (bar, offset) {
            (PORT_BAR, 0) => self.port_address,
            (PORT_BAR, 4) => self.read_at(self.port_address & !3),
            (PORT_BAR, _) => 0,
            _ => self.read_at(offset),
        }
    }

    fn write(&mut self, bar: usize, access: Write, _: &GuestMemory) -> Option<Request> {
        match (bar, access.offset) {
            (PORT_BAR, 0) => self.port_address = access.over(self.port_address),
            (PORT_BAR, 4) => return self.write_at(self.port_address & !3, access),
            (PORT_BAR, _) => {}
            (_, address) => return self.write_at(address, access),
        }
        None
    }

    fn interrupt_causes(&self) -> u64 {
        (self.get(ICR) & self.get(IMS)).into()
    }
}
