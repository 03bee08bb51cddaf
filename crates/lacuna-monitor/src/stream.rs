//! A blocking stream over a non-blocking file, which another thread can cancel.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::fd::BorrowedFd;

use lacuna_base::wait::{self, PollFlags};
use lacuna_channel::{DesktopKeys, MonitorKeys, Opener, Sealer};

type PeerKeys = (Opener<Vec<u8>>, Sealer<Vec<u8>>);

/// Waits on a non-blocking file, until `cancel` is readable. A stalled peer must not delay the wipe.
#[derive(Clone, Copy)]
pub struct CancellableStream<'a> {
    pub file: &'a File,
    pub cancel: BorrowedFd<'a>,
}

impl CancellableStream<'_> {
    /// Agrees keys with another session's monitor. One of the two `speaks_first`.
    pub fn agree_with_peer(mut self, speaks_first: bool) -> io::Result<PeerKeys> {
        match speaks_first {
            true => MonitorKeys::agree(&mut self).map(|it| (it.opener, it.sealer)),
            false => DesktopKeys::agree(&mut self).map(|it| (it.opener, it.sealer)),
        }
    }

    /// In one call where it can, so that the peer wakes once.
    pub fn write_together(&self, parts: [&[u8]; 2]) -> io::Result<()> {
        let mut left = &mut parts.map(IoSlice::new)[..];
        while !left.is_empty() {
            let written = self.retry(PollFlags::OUT, |mut file| file.write_vectored(left))?;
            IoSlice::advance_slices(&mut left, written);
        }
        Ok(())
    }

    fn retry(
        &self,
        awaited: PollFlags,
        mut attempt: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match attempt(self.file) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            self.wait(awaited)?;
        }
    }

    pub fn wait(&self, awaited: PollFlags) -> io::Result<()> {
        let events = wait::unless_cancelled(self.file, awaited, self.cancel)?;
        let events = events.ok_or(ErrorKind::ConnectionAborted)?;
        // A virtio-serial port whose other end has closed would refuse writes for ever.
        if awaited == PollFlags::OUT && events.contains(PollFlags::HUP) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }
}

impl Read for CancellableStream<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.retry(PollFlags::IN, |mut file| file.read(bytes))
    }
}

impl Write for CancellableStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(PollFlags::OUT, |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
