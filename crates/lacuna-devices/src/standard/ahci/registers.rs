//! The registers of chapter 3 of AHCI's specification.

use serde::{Deserialize, Serialize};

use crate::GuestMemory;
use crate::standard::{Registers, Request, Write, half};

pub const MAX_PORTS: usize = 32;

const CAP: u32 = 0x00;
const GHC: u32 = 0x04;
const IS: u32 = 0x08;
const PI: u32 = 0x0c;
const VS: u32 = 0x10;
const FIRST_PORT: u32 = 0x100;
const PORT_SIZE: u32 = 0x80;

/// 64-bit addresses, NCQ, command list override, 6 Gbit/s, AHCI mode only, and 32 slots.
const CAPABILITIES: u32 = 1 << 31 | 1 << 30 | 1 << 24 | 3 << 20 | 1 << 18 | 31 << 8;
const GHC_HR: u32 = 1 << 0;
const GHC_IE: u32 = 1 << 1;
const GHC_AE: u32 = 1 << 31;

const PX_CLB: u32 = 0x00;
const PX_CLBU: u32 = 0x04;
const PX_FB: u32 = 0x08;
const PX_FBU: u32 = 0x0c;
const PX_IS: u32 = 0x10;
const PX_IE: u32 = 0x14;
const PX_CMD: u32 = 0x18;
const PX_TFD: u32 = 0x20;
const PX_SIG: u32 = 0x24;
const PX_SSTS: u32 = 0x28;
const PX_SCTL: u32 = 0x2c;
const PX_SACT: u32 = 0x34;
const PX_CI: u32 = 0x38;

const CMD_ST: u32 = 1 << 0;
const CMD_SUD_AND_POD: u32 = 3 << 1;
const CMD_FRE: u32 = 1 << 4;
const CMD_FR: u32 = 1 << 14;
const CMD_CR: u32 = 1 << 15;
const CMD_ATAPI_AND_DLAE: u32 = 3 << 24;
const SCTL_DET: u32 = 0xf;
/// Active, at 6 Gbit/s, with a device that communicates.
const LINK_UP: u32 = 0x133;
/// Ready, and the diagnostics have passed.
pub const TASK_FILE_AFTER_RESET: u32 = 0x0150;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Port {
    pub is_atapi: bool,
    pub command_list: u64,
    received_fises: u64,
    pub interrupt_status: u32,
    interrupt_enable: u32,
    command: u32,
    pub task_file: u32,
    sata_control: u32,
    pub active: u32,
    pub issued: u32,
    /// The slot that was taken last.
    pub current_slot: u8,
    /// After an error, the port takes no command until the driver has stopped it.
    pub is_halted: bool,
    /// For the NCQ error log.
    pub failed_tag: Option<u8>,
    /// An ATAPI drive's, for the next REQUEST SENSE.
    pub sense: [u8; 2],
}

#[derive(Serialize, Deserialize)]
pub struct AhciRegisters {
    interrupts_are_on: bool,
    pub ports: Vec<Port>,
}

impl Port {
    pub fn new(is_atapi: bool) -> Self {
        Self { is_atapi, task_file: TASK_FILE_AFTER_RESET, ..Self::default() }
    }

    pub fn signature(&self) -> u32 {
        if self.is_atapi { 0xeb14_0101 } else { 0x0000_0101 }
    }

    /// Where the drive's answers go, if the driver wants them.
    pub fn fis_area(&self) -> Option<u64> {
        (self.command & CMD_FRE != 0).then_some(self.received_fises & !0xff)
    }

    /// Takes the slots in turn, so that none starves.
    pub fn next_slot(&self) -> Option<u8> {
        let mut slots = (1..=32).map(|step| self.current_slot.wrapping_add(step) % 32);
        slots.find(|slot| self.issued >> slot & 1 != 0).filter(|_| !self.is_halted)
    }

    fn causes(&self) -> u32 {
        self.interrupt_status & self.interrupt_enable
    }

    fn read(&self, offset: u32) -> u32 {
        let if_set = |bit, then| if self.command & bit != 0 { then } else { 0 };
        match offset {
            PX_CLB | PX_CLBU => half(self.command_list & !0x3ff, offset),
            PX_FB | PX_FBU => half(self.received_fises & !0xff, offset),
            PX_IS => self.interrupt_status,
            PX_IE => self.interrupt_enable,
            PX_CMD => {
                let running = if_set(CMD_ST, CMD_CR) | if_set(CMD_FRE, CMD_FR);
                self.command | CMD_SUD_AND_POD | running | u32::from(self.current_slot % 32) << 8
            }
            PX_TFD => self.task_file,
            PX_SIG => self.signature(),
            PX_SSTS if self.sata_control & SCTL_DET == 0 => LINK_UP,
            PX_SCTL => self.sata_control,
            PX_SACT => self.active,
            PX_CI => self.issued,
            _ => 0,
        }
    }

    fn write(&mut self, offset: u32, access: Write) -> Option<Request> {
        let is_started = self.command & CMD_ST != 0;
        match offset {
            PX_CLB | PX_CLBU => access.set_half(&mut self.command_list),
            PX_FB | PX_FBU => access.set_half(&mut self.received_fises),
            PX_IS => self.interrupt_status &= !access.value,
            PX_IE => self.interrupt_enable = access.over(self.interrupt_enable),
            PX_CMD => {
                self.command = access.over(self.command) & (CMD_ST | CMD_FRE | CMD_ATAPI_AND_DLAE);
                if is_started && self.command & CMD_ST == 0 {
                    (self.issued, self.active, self.is_halted) = (0, 0, false);
                    return Some(Request::Stop);
                }
            }
            PX_SCTL => {
                self.sata_control = access.over(self.sata_control);
                if self.sata_control & SCTL_DET != 0 {
                    (self.task_file, self.failed_tag) = (TASK_FILE_AFTER_RESET, None);
                }
            }
            PX_SACT if is_started => self.active |= access.value,
            PX_CI if is_started => {
                self.issued |= access.value;
                return Some(Request::Serve);
            }
            _ => {}
        }
        None
    }
}

impl AhciRegisters {
    pub fn new(ports: Vec<Port>) -> Self {
        Self { interrupts_are_on: false, ports }
    }

    fn port(&mut self, offset: u32) -> Option<&mut Port> {
        self.ports.get_mut((offset.checked_sub(FIRST_PORT)? / PORT_SIZE) as usize)
    }

    fn port_bits(&self, has: impl Fn(&Port) -> bool) -> u32 {
        (0..u32::BITS).zip(&self.ports).map(|(bit, port)| u32::from(has(port)) << bit).sum()
    }
}

impl Registers for AhciRegisters {
    fn read(&mut self, _: usize, offset: u32) -> u32 {
        match offset {
            CAP => CAPABILITIES | self.port_bits(|_| true).count_ones().saturating_sub(1),
            GHC => GHC_AE | if self.interrupts_are_on { GHC_IE } else { 0 },
            // It follows the ports, so a write to it has nothing to clear.
            IS => self.port_bits(|port| port.causes() != 0),
            PI => self.port_bits(|_| true),
            VS => 0x0001_0000,
            _ => self.port(offset).map_or(0, |port| port.read(offset % PORT_SIZE)),
        }
    }

    fn write(&mut self, _: usize, access: Write, _: &GuestMemory) -> Option<Request> {
        if access.offset != GHC {
            return self.port(access.offset)?.write(access.offset % PORT_SIZE, access);
        }
        let control = access.over(self.read(0, GHC));
        self.interrupts_are_on = control & (GHC_IE | GHC_HR) == GHC_IE;
        if control & GHC_HR == 0 {
            return None;
        }
        for port in &mut self.ports {
            let Port { command_list, received_fises, is_atapi, .. } = *port;
            *port = Port { command_list, received_fises, ..Port::new(is_atapi) };
        }
        Some(Request::Reset)
    }

    fn interrupt_causes(&self) -> u64 {
        let ports = (0..u32::BITS).zip(&self.ports).filter(|_| self.interrupts_are_on);
        ports.map(|(index, port)| u64::from(port.causes()) << index).fold(0, u64::saturating_add)
    }
}
