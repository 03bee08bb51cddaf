//! The fields of the input control, slot and endpoint contexts, as section 6.2 of xHCI names them.

use serde::{Deserialize, Serialize};

/// The dwords of a context that the driver fills in.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Context(pub [u32; 5]);

/// A dword of a context, and the bits of it.
pub struct Field(usize, u32);

pub const DROP_CONTEXT_FLAGS: Field = Field(0, u32::MAX);
pub const ADD_CONTEXT_FLAGS: Field = Field(1, u32::MAX);

pub const CONTEXT_ENTRIES: Field = Field(0, 0x1f << 27);
pub const ROOT_HUB_PORT_NUMBER: Field = Field(1, 0xff << 16);
pub const USB_DEVICE_ADDRESS: Field = Field(3, 0xff);
pub const SLOT_STATE: Field = Field(3, 0x1f << 27);

pub const EP_STATE: Field = Field(0, 7);
pub const MAX_PSTREAMS: Field = Field(0, 0x1f << 10);
pub const EP_TYPE: Field = Field(1, 7 << 3);
pub const MAX_PACKET_SIZE: Field = Field(1, 0xffff << 16);
/// With the dequeue cycle state in its lowest bit.
pub const TR_DEQUEUE_POINTER_LO: Field = Field(2, u32::MAX);
pub const TR_DEQUEUE_POINTER_HI: Field = Field(3, u32::MAX);

impl Context {
    pub fn get(self, Field(dword, mask): Field) -> u32 {
        (self.0[dword] & mask) >> mask.trailing_zeros()
    }

    pub fn with(mut self, Field(dword, mask): Field, value: u32) -> Self {
        self.0[dword] = self.0[dword] & !mask | value << mask.trailing_zeros() & mask;
        self
    }
}
