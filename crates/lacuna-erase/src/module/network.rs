//! The ioctls that the core module passes on to the network module.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::ioctl_with;
use super::record::RecordIoctl;

/// Each open file of this device is a port, which is readable while a frame waits.
pub const DEVICE: &str = "/dev/lacuna-net";

const ATTACH: u64 = 0xc014_e740;
pub const SEND: RecordIoctl = RecordIoctl(0x4028_e741);
pub const RECEIVE: RecordIoctl = RecordIoctl(0xc028_e742);
/// The longest record of either.
pub const MAX_BATCH: usize = 32768;
/// The ioctls that a running session needs.
pub const IOCTLS: [u64; 2] = [SEND.0, RECEIVE.0];

/// A reason why copies of frames could stay on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResidueRisk {
    Driver = 0x01,
    Offloads = 0x02,
    JumboFrames = 0x04,
    Tapped = 0x08,
    Hooked = 0x10,
    Bounced = 0x20,
}

/// `struct lacuna_new_port`.
#[repr(C)]
#[derive(Default)]
struct NewPort {
    descriptor: i32,
    interface: u32,
    risks: u32,
    address: [u8; 6],
    zero: u16,
}

/// Returns the MAC address that the kernel chose, and the risks that it sees in the interface of that index.
pub fn attach(
    session: BorrowedFd,
    port: BorrowedFd,
    interface: u32,
) -> io::Result<([u8; 6], Vec<ResidueRisk>)> {
    let mut request = NewPort { descriptor: port.as_raw_fd(), interface, ..NewPort::default() };
    // SAFETY: this is the request's structure.
    unsafe { ioctl_with(session, ATTACH, &mut request) }?;
    use ResidueRisk::{Bounced, Driver, Hooked, JumboFrames, Offloads, Tapped};
    let all = [Driver, Offloads, JumboFrames, Tapped, Hooked, Bounced];
    let risks = all.into_iter().filter(|&risk| request.risks & risk as u32 != 0);
    Ok((request.address, risks.collect()))
}
