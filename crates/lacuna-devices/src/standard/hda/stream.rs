//! A stream's registers, and its place in its list of buffers.

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use crate::GuestMemory;
use crate::standard::{Request, Write, half};

const CONTROL_AND_STATUS: u32 = 0x00;
const LPIB: u32 = 0x04;
const CBL: u32 = 0x08;
const LVI: u32 = 0x0c;
const FIFOS_AND_FORMAT: u32 = 0x10;
const BDPL: u32 = 0x18;
const BDPU: u32 = 0x1c;

const RESET: u32 = 1 << 0;
const RUN: u32 = 1 << 1;
const INTERRUPT_ON_COMPLETION: u32 = 1 << 2;
const CONTROL_BITS: u32 = 0x00ff_001f;
const BUFFER_COMPLETE: u32 = 1 << 26;
const FIFO_READY: u32 = 1 << 29;
const FIFO_SIZE: u32 = 0x3f;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    control: u32,
    is_complete: bool,
    pub position: u32,
    pub buffer_bytes: u32,
    last_entry: u8,
    format: u32,
    list: u64,
    entry: u8,
    /// How much of that entry's buffer is done.
    progress: u32,
}

/// What is left of the current buffer.
#[derive(Clone, Copy)]
pub struct Remainder {
    pub address: u64,
    pub len: u32,
    wants_interrupt: bool,
}

impl Stream {
    pub fn runs_as(&self, number: u8) -> bool {
        self.control & RUN != 0 && number != 0 && self.control >> 20 == u32::from(number)
    }

    pub fn is_interrupting(&self) -> bool {
        self.is_complete && self.control & INTERRUPT_ON_COMPLETION != 0
    }

    pub fn remainder(&self, memory: &GuestMemory) -> Option<Remainder> {
        let entry = (self.list & !0x7f).checked_add(16 * u64::from(self.entry))?;
        let [address, rest]: [u64; 2] = memory.read_obj(GuestAddress(entry)).ok()?;
        Some(Remainder {
            address: address.checked_add(self.progress.into())?,
            len: half(rest, 0).saturating_sub(self.progress),
            wants_interrupt: half(rest, 4) & 1 != 0,
        })
    }

    /// `moved` is at most the remainder's length.
    pub fn advance(&mut self, remainder: Remainder, moved: u32) {
        self.position =
            self.position.wrapping_add(moved).checked_rem(self.buffer_bytes).unwrap_or(0);
        self.progress += moved;
        if moved == remainder.len {
            self.is_complete |= remainder.wants_interrupt;
            self.entry = if self.entry >= self.last_entry { 0 } else { self.entry + 1 };
            self.progress = 0;
        }
    }

    pub fn read(&self, offset: u32) -> u32 {
        match offset {
            CONTROL_AND_STATUS => {
                self.control | FIFO_READY | if self.is_complete { BUFFER_COMPLETE } else { 0 }
            }
            LPIB => self.position,
            CBL => self.buffer_bytes,
            LVI => self.last_entry.into(),
            FIFOS_AND_FORMAT => self.format & !0xffff | FIFO_SIZE,
            BDPL | BDPU => half(self.list, offset),
            _ => 0,
        }
    }

    pub fn write(&mut self, offset: u32, access: Write) -> Option<Request> {
        match offset {
            CONTROL_AND_STATUS => {
                let was_running = self.control & RUN != 0;
                self.control = access.over(self.control) & CONTROL_BITS;
                self.is_complete &= access.value & BUFFER_COMPLETE == 0;
                if self.control & RESET != 0 {
                    *self = Self { control: RESET, ..Self::default() };
                }
                let has_stopped = was_running && self.control & RUN == 0;
                return Some(if has_stopped { Request::Stop } else { Request::Serve });
            }
            CBL => self.buffer_bytes = access.over(self.buffer_bytes),
            LVI => self.last_entry = access.over(self.last_entry.into()).to_le_bytes()[0],
            FIFOS_AND_FORMAT => self.format = access.over(self.format),
            BDPL | BDPU => access.set_half(&mut self.list),
            _ => {}
        }
        None
    }
}
