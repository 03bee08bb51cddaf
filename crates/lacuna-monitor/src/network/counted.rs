//! A network back end that counts frames, for the check that a guest is at rest.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use lacuna_net::{GuestOffloads, NetworkBackend, Offload};

/// Counts the frames that a guest sends. One that waits for an answer, as from DHCP, is idle but not ready.
pub struct Counted {
    pub network: Box<dyn NetworkBackend>,
    pub frames: Arc<AtomicU64>,
}

impl NetworkBackend for Counted {
    fn restart(&mut self, abilities: GuestOffloads) {
        self.network.restart(abilities);
    }

    fn transmit(&mut self, frame: &mut [u8], offload: Offload, now: Instant) {
        self.frames.fetch_add(1, Ordering::Relaxed);
        self.network.transmit(frame, offload, now);
    }

    fn service(&mut self, now: Instant) -> Option<Instant> {
        self.network.service(now)
    }

    fn receive(&mut self) -> Option<(&[u8], Offload)> {
        self.network.receive()
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.network.source()
    }
}
