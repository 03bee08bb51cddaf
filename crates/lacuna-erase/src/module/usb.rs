//! The ioctls that the core module passes on to the USB module.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::ioctl_with;
use super::record::{KernelContext, Record, Seal};

const BORROW: u64 = 0x4008_e750;
const READ: u64 = 0xc030_e751;
const CANCEL: u64 = 0x4030_e752;
/// The ioctls that a running session needs.
pub const IOCTLS: [u64; 2] = [READ, CANCEL];

/// `struct lacuna_report`.
#[repr(C)]
struct Report {
    record: Record,
    claim: i32,
    endpoint: u32,
}

/// An interrupt-IN endpoint of a device that a session has claimed.
#[derive(Clone, Copy)]
pub struct EndpointReader<'a> {
    pub session: BorrowedFd<'a>,
    pub context: KernelContext,
    pub claim: BorrowedFd<'a>,
    pub endpoint: u8,
}

/// Returns the claim. Its last close resets the device, and gives it back to the host's drivers.
pub fn borrow(
    session: BorrowedFd,
    device: BorrowedFd,
    even_if_captured: bool,
) -> io::Result<OwnedFd> {
    let mut request = [device.as_raw_fd(), even_if_captured.into()];
    // SAFETY: this is `struct lacuna_new_claim`, which the kernel only reads.
    let claim = unsafe { ioctl_with(session, BORROW, &mut request) }?;
    // SAFETY: the ioctl returned a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(claim) })
}

impl EndpointReader<'_> {
    /// Returns how many sealed bytes it put at the start of `room`. Until the device has answered,
    /// the error is `EINPROGRESS`.
    pub fn read(self, room: &mut [u8]) -> io::Result<(usize, Seal)> {
        self.call(READ, room)
    }

    pub fn cancel(self) {
        let _ = self.call(CANCEL, &mut []);
    }

    fn call(self, request: u64, room: &mut [u8]) -> io::Result<(usize, Seal)> {
        let mut report = Report {
            record: Record::new(self.context, room, Seal::default())?,
            claim: self.claim.as_raw_fd(),
            endpoint: (self.endpoint & 0x0f).into(),
        };
        // SAFETY: the request takes this structure, and touches no more of `room` than its length.
        let count = unsafe { ioctl_with(self.session, request, &mut report) }?;
        Ok((room.len().min(count.unsigned_abs() as usize), report.record.seal))
    }
}
