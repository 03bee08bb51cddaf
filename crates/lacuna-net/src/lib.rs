//! What lies behind a guest's network card. It knows frames, and neither virtio nor KVM.

pub mod bridge;
mod coalesce;
mod fragments;
mod gateway;
mod icmp;
pub mod link;
pub mod nat;
mod outbox;
mod packet;
pub mod relay;
mod segments;
pub mod tor;
pub mod tunnel;

use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use serde::{Deserialize, Serialize};

/// An Ethernet header, and the largest IPv6 packet.
pub const MAX_FRAME: usize = 14 + 40 + u16::MAX as usize;

/// One thread calls it, and it waits for nothing that a guest or a network controls.
///
/// That thread passes on what the guest sent, calls [`NetworkBackend::service`], and gives the guest the
/// frames that are then waiting. If it took them all, the thread sleeps until the guest sends,
/// [`NetworkBackend::source`] is readable, or the time has come. Otherwise it waits only for the guest.
pub trait NetworkBackend: Send {
    /// Forgets every connection, and learns what the guest's new driver can take.
    fn restart(&mut self, offloads: GuestOffloads);

    /// Takes a frame from the guest, and may overwrite it. What makes no sense is dropped.
    fn transmit(&mut self, frame: &mut [u8], offload: Offload, now: Instant);

    /// Returns when it is next due, which may be at once.
    fn service(&mut self, now: Instant) -> Option<Instant>;

    /// Takes the next frame for the guest.
    fn receive(&mut self) -> Option<(&[u8], Offload)>;

    fn source(&self) -> BorrowedFd<'_>;
}

/// The work that a guest's driver does on frames that it gets.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestOffloads {
    pub checksums: bool,
    pub ipv4_segments: bool,
    pub ipv6_segments: bool,
}

/// The work on a frame that its sender left undone.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offload {
    pub checksum: Option<PartialChecksum>,
    /// It is TCP, and stands for several segments with this much data each.
    pub segment_size: Option<NonZeroU16>,
}

/// The sum of the bytes from `start` on belongs at `start + offset`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartialChecksum {
    pub start: u16,
    pub offset: u16,
}

impl PartialChecksum {
    pub fn complete(self, frame: &mut [u8]) -> Option<()> {
        packet::complete_checksum(frame.get_mut(self.start.into()..)?, self.offset.into());
        Some(())
    }
}
