//! Transfer request blocks, and the rings that the guest writes them to.

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use crate::GuestMemory;

pub const TRB_SIZE: u64 = 16;
/// A ring with more links in a row than this is a loop. Windows makes runs of more than four.
const MAX_LINKS: usize = 32;

pub mod kind {
    pub const NORMAL: u8 = 1;
    pub const SETUP: u8 = 2;
    pub const DATA: u8 = 3;
    pub const STATUS: u8 = 4;
    pub const LINK: u8 = 6;
    pub const EVENT_DATA: u8 = 7;
    pub const NO_OP: u8 = 8;
    pub const TRANSFER_EVENT: u8 = 32;
    pub const COMMAND_EVENT: u8 = 33;
    pub const PORT_EVENT: u8 = 34;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Success = 1,
    Babble = 3,
    TransactionError = 4,
    TrbError = 5,
    Stall = 6,
    NoSlots = 9,
    SlotNotEnabled = 11,
    EndpointNotEnabled = 12,
    ShortPacket = 13,
    ParameterError = 17,
    ContextStateError = 19,
    CommandRingStopped = 24,
    StoppedLengthInvalid = 27,
}

/// The driver broke a ring, and the controller stops until it is reset.
pub struct Broken;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trb {
    pub parameter: u64,
    pub status: u32,
    pub control: u32,
}

impl Trb {
    pub fn event(kind: u8, parameter: u64, code: Code, slot: u8) -> Self {
        let control = u32::from(slot) << 24 | u32::from(kind) << 10;
        Self { parameter, status: (code as u32) << 24, control }
    }

    fn read(memory: &GuestMemory, address: u64) -> Result<Self, Broken> {
        // The driver writes the cycle bit last, so that is read first.
        let last = GuestAddress(address.checked_add(12).ok_or(Broken)?);
        let control = memory.load(last, std::sync::atomic::Ordering::Acquire).or(Err(Broken))?;
        let [low, high, status]: [u32; 3] =
            memory.read_obj(GuestAddress(address)).or(Err(Broken))?;
        Ok(Self { parameter: u64::from(high) << 32 | u64::from(low), status, control })
    }

    pub fn kind(self) -> u8 {
        self.control.to_le_bytes()[1] >> 2
    }

    pub fn has(self, bit: u32) -> bool {
        self.control >> bit & 1 != 0
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ring {
    pub dequeue: u64,
    pub cycle: bool,
}

impl Ring {
    /// From a pointer that has the cycle state in its lowest bit.
    pub fn at(pointer: u64) -> Self {
        Self { dequeue: pointer & !(TRB_SIZE - 1), cycle: pointer & 1 != 0 }
    }

    pub fn pointer(self) -> u64 {
        self.dequeue | u64::from(self.cycle)
    }

    /// Moves past any links. Returns the block that comes then, if the driver has written one.
    pub fn follow_links(&mut self, memory: &GuestMemory) -> Result<Option<Trb>, Broken> {
        const CYCLE: u32 = 0;
        const TOGGLES: u32 = 1;
        for _ in 0..=MAX_LINKS {
            let trb = Trb::read(memory, self.dequeue)?;
            if trb.has(CYCLE) != self.cycle {
                return Ok(None);
            }
            if trb.kind() != kind::LINK {
                return Ok(Some(trb));
            }
            self.dequeue = Self::at(trb.parameter).dequeue;
            self.cycle ^= trb.has(TOGGLES);
        }
        Err(Broken)
    }

    /// The next block and its address.
    pub fn pop(&mut self, memory: &GuestMemory) -> Result<Option<(u64, Trb)>, Broken> {
        let Some(trb) = self.follow_links(memory)? else { return Ok(None) };
        self.dequeue += TRB_SIZE;
        Ok(Some((self.dequeue - TRB_SIZE, trb)))
    }
}
