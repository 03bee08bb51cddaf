//! The ioctls that the core module passes on to `lacuna_display`.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;

use super::{ioctl, ioctl_with};

const EXPORT: u64 = 0xe760;
const ADOPT: u64 = 0x400c_e761;
const RELEASE: u64 = 0xe762;

pub fn is_loaded(session: BorrowedFd) -> bool {
    // Only the module itself objects to the size.
    ioctl(session, EXPORT, 0) == Err(Errno::INVAL)
}

/// Returns a dma-buf of at least `bytes`, which the session's end zeroes.
pub fn export(session: BorrowedFd, bytes: usize) -> io::Result<OwnedFd> {
    let buffer = ioctl(session, EXPORT, bytes.next_multiple_of(crate::PAGE) as u64)?;
    // SAFETY: the ioctl returned a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(buffer) })
}

/// Has the session's end zero a dma-buf of the DRM file `card`.
pub fn adopt(
    session: BorrowedFd,
    buffer: BorrowedFd,
    card: BorrowedFd,
    pins: bool,
) -> io::Result<()> {
    let mut request = [buffer.as_raw_fd(), card.as_raw_fd(), pins.into()];
    // SAFETY: this is `struct lacuna_adoption`, which the kernel only reads.
    Ok(unsafe { ioctl_with(session, ADOPT, &mut request) }.map(drop)?)
}

/// Zeroes a buffer of either kind, and takes it from the session.
pub fn release(session: BorrowedFd, buffer: BorrowedFd) -> io::Result<()> {
    Ok(ioctl(session, RELEASE, buffer.as_raw_fd().unsigned_abs().into()).map(drop)?)
}
