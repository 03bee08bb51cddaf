//! Memory from `memfd_secret`.
#![expect(unsafe_code, reason = "memfd_secret has no safe wrapper")]

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use crate::{Mapping, PAGE};

/// Pages for keys. The kernel zeroes them however the process ends, and refuses to hibernate while
/// they exist.
pub struct SecretMemory {
    pub(crate) mapping: Mapping,
}

impl SecretMemory {
    /// Counts against the limit on locked memory, which is never lower by default.
    const SIZE: usize = 64 << 10;

    /// Fails before Linux 6.5, unless the host was booted with `secretmem.enable=1`.
    pub fn create() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        let result = unsafe { libc::syscall(libc::SYS_memfd_secret, libc::O_CLOEXEC) };
        let Ok(descriptor @ 0..) = i32::try_from(result) else {
            return Err(io::Error::last_os_error());
        };
        // SAFETY: the call returned a new descriptor.
        let file = unsafe { OwnedFd::from_raw_fd(descriptor) };
        rustix::fs::ftruncate(&file, Self::SIZE as u64)?;
        Ok(Self { mapping: Mapping::new(file.as_fd(), 0, Self::SIZE, PAGE)? })
    }
}
