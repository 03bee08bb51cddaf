//! The two keys of a channel to a kernel module, which gets and gives only ciphertext.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use lacuna_channel::{CipherContext, Seal};
use lacuna_erase::PrivateMemory;
use lacuna_erase::module::record::{self, KernelContext, KeyRole, RecordIoctl};

pub struct KernelKeys {
    session: &'static PrivateMemory,
    outward: (CipherContext, KernelContext),
    inward: (CipherContext, KernelContext),
}

impl KernelKeys {
    pub fn new(session: &'static PrivateMemory) -> io::Result<Self> {
        let contexts = |role| {
            CipherContext::generate_shared(|key| record::create_context(session.as_fd(), role, key))
        };
        Ok(Self { session, outward: contexts(KeyRole::Opens)?, inward: contexts(KeyRole::Seals)? })
    }

    pub fn session(&self) -> BorrowedFd<'static> {
        self.session.as_fd()
    }

    /// Seals `bytes` in place, and passes them to the ioctl.
    pub fn give(&mut self, ioctl: RecordIoctl, bytes: &mut [u8]) -> io::Result<()> {
        let seal = self.outward.0.seal(bytes)?;
        record::transfer(self.session(), ioctl, self.outward.1, bytes, seal).map(drop)
    }

    /// Opens what the ioctl put into `room`, and returns its length.
    pub fn take(&self, ioctl: RecordIoctl, room: &mut [u8]) -> io::Result<usize> {
        let (count, seal) =
            record::transfer(self.session(), ioctl, self.inward.1, room, Seal::default())?;
        if count > 0 {
            self.inward.0.open(&seal, &mut room[..count])?;
        }
        Ok(count)
    }
}
