//! Public pages that sessions share, and the return of pages that a guest has freed.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;

use super::{GUEST_AREA, ioctl, ioctl_with, open_device};

const CREATE_BASE: u64 = 0xe702;
const FIND_BASE: u64 = 0x4020_e703;
const FILL_BASE: u64 = 0x4018_e704;
const SEAL_BASE: u64 = 0x4020_e705;
const ADOPT_BASE: u64 = 0xe714;
pub const FREEZE: u64 = 0xe715;
pub const DISCARD: u64 = 0x4010_e716;

pub type BaseName = [u8; 32];

pub struct FrozenBase(pub OwnedFd);

impl FrozenBase {
    /// # Safety
    /// An ioctl has just returned the descriptor.
    unsafe fn new(descriptor: i32) -> Self {
        // SAFETY: the caller's.
        Self(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }

    pub fn create() -> io::Result<Self> {
        // SAFETY: the ioctl returns a new descriptor.
        Ok(unsafe { Self::new(ioctl(open_device()?.as_fd(), CREATE_BASE, 0)?) })
    }

    /// Finds a base that this user has sealed, and that something still holds.
    pub fn find(mut name: BaseName) -> io::Result<Option<Self>> {
        // SAFETY: the ioctl reads a name, and returns a new descriptor.
        match unsafe { ioctl_with(open_device()?.as_fd(), FIND_BASE, &raw mut name) } {
            Err(Errno::NOENT) => Ok(None),
            // SAFETY: as above.
            found => Ok(Some(unsafe { Self::new(found?) })),
        }
    }

    /// `offset` counts from the start of the guest's RAM.
    pub fn fill(&self, offset: u64, pages: &[u8]) -> io::Result<()> {
        let address = pages.as_ptr().expose_provenance() as u64;
        let mut filling = [GUEST_AREA.saturating_add(offset), pages.len() as u64, address];
        // SAFETY: this is `struct lacuna_filling`, and the kernel only reads it and the pages.
        Ok(unsafe { ioctl_with(self.0.as_fd(), FILL_BASE, &raw mut filling) }.map(drop)?)
    }

    pub fn seal(&self, mut name: BaseName) -> io::Result<()> {
        // SAFETY: the kernel only reads the name.
        Ok(unsafe { ioctl_with(self.0.as_fd(), SEAL_BASE, &raw mut name) }.map(drop)?)
    }

    /// It must be called before the guest's RAM is mapped.
    pub fn give_to(&self, session: BorrowedFd) -> io::Result<()> {
        Ok(ioctl(session, ADOPT_BASE, self.0.as_raw_fd().unsigned_abs().into()).map(drop)?)
    }

    pub(crate) fn freeze(session: BorrowedFd) -> io::Result<Self> {
        // SAFETY: the ioctl returns a new descriptor.
        Ok(unsafe { Self::new(ioctl(session, FREEZE, 0)?) })
    }
}

pub(crate) fn discard(session: BorrowedFd, range: Range<u64>) -> io::Result<()> {
    let mut range = [range.start, range.end - range.start];
    // SAFETY: this is `struct lacuna_range`, and the kernel only reads it.
    Ok(unsafe { ioctl_with(session, DISCARD, &raw mut range) }.map(drop)?)
}
