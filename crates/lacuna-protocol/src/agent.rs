//! What the guest's agent tells the monitor over vsock, a byte at a time. The agent compiles this file
//! too, so it uses no other.

pub const HOST_CID: u32 = 2;
pub const PORT: u32 = 1024;
/// In the guest, only root can bind it.
pub const AGENTS_PORT: u32 = 1023;

/// Twice a second, while the agent is watching a USB keyboard.
pub const WATCHING: u8 = b'w';
/// The user has pressed the chord.
pub const RETURN_INPUT: u8 = b'r';
