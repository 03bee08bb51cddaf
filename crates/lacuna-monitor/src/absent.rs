//! Back ends for the devices that a checkpoint's guest has, and that its session does not use.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use lacuna_base::Notifier;
use lacuna_devices::{SoundBackend, SoundBacklog, SoundLost};
use lacuna_files::FileSystem;
use lacuna_net::{GuestOffloads, NetworkBackend, Offload};
use lacuna_protocol::desktop::SoundDirection;

pub struct NoSound;

impl SoundBackend for NoSound {
    fn start(&mut self, _: SoundDirection) {}

    fn stop(&mut self, _: SoundDirection) {}

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        Err(SoundLost)
    }

    fn play(&mut self, _: &mut [u8]) -> Result<(), SoundLost> {
        Err(SoundLost)
    }

    fn record(&mut self, _: &mut [u8]) -> Result<usize, SoundLost> {
        Err(SoundLost)
    }
}

/// Its descriptor never becomes readable.
pub struct NoCable(Notifier);

impl NoCable {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Notifier::new()?))
    }
}

impl NetworkBackend for NoCable {
    fn restart(&mut self, _: GuestOffloads) {}

    fn transmit(&mut self, _: &mut [u8], _: Offload, _: Instant) {}

    fn service(&mut self, _: Instant) -> Option<Instant> {
        None
    }

    fn receive(&mut self) -> Option<(&[u8], Offload)> {
        None
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// It fails each request, so the guest's mount is refused.
#[derive(Default)]
pub struct NoFiles(Vec<u8>);

impl FileSystem for NoFiles {
    fn answer(&mut self, request: &[u8]) -> &[u8] {
        // `struct fuse_out_header` has its own length, the error, and the request's number.
        let unique = request.get(8..16).unwrap_or(&[0; 8]);
        self.0 = [&16_u32.to_le_bytes()[..], &(-libc::ENOSYS).to_le_bytes(), unique].concat();
        &self.0
    }
}
