//! An xHCI 1.0 controller with one interrupter, no hubs and no streams. It moves no data itself: a
//! worker takes its [`UsbRequest`]s to the real or emulated devices, and no vCPU waits for those.

mod commands;
mod context;
mod controller;
mod emulated;
mod endpoint;
mod events;
mod function;
mod ports;
mod registers;
mod ring;
mod task;

pub use self::function::{UsbBackend, Xhci};
pub use crate::usb::TransferStatus;

/// The guest's requests are cut into transfers of at most this many bytes.
pub const MAX_BULK: usize = 128 << 10;
pub const MAX_INTERRUPT: usize = 4096;

/// An endpoint of the device on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UsbPipe {
    pub port: u8,
    /// With 0x80 for the direction toward the guest. The control endpoint is 0.
    pub endpoint: u8,
}

/// A transfer, of which a pipe has one at a time. It has no `Debug`: its bytes are session data.
pub struct UsbTransfer {
    pub pipe: UsbPipe,
    pub setup: Option<[u8; 8]>,
    /// What to send, or room for what comes. Afterwards, the bytes that moved.
    pub data: Vec<u8>,
    ticket: u64,
}

impl UsbTransfer {
    pub fn is_inward(&self) -> bool {
        self.setup.map_or(self.pipe.endpoint, |setup| setup[0]) & 0x80 != 0
    }
}

pub enum UsbRequest {
    Submit(UsbTransfer),
    Cancel(UsbPipe),
    /// Resets the device on this port.
    Reset(u8),
}

impl UsbRequest {
    pub fn port(&self) -> u8 {
        match self {
            Self::Submit(UsbTransfer { pipe, .. }) | Self::Cancel(pipe) => pipe.port,
            Self::Reset(port) => *port,
        }
    }
}
