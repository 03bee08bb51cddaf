//! Puts a guest's frames on a real network, and finishes the checksums and the segmentation that the guest left to
//! its card.

use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use smoltcp::wire::{ETHERNET_HEADER_LEN, IpProtocol};

use crate::link::ETHERNET_MTU;
use crate::packet::Packet;
use crate::{GuestOffloads, NetworkBackend, Offload, segments};

pub const LARGEST: usize = ETHERNET_HEADER_LEN + ETHERNET_MTU as usize;
pub(crate) const RETRY: Duration = Duration::from_millis(2);

/// It carries finished frames, and drops those that it cannot send.
pub trait BridgePort: Send {
    /// It may overwrite the frame.
    fn send(&mut self, frame: &mut [u8]);

    /// Sends what it has held back. Returns whether some must still wait.
    fn flush(&mut self) -> bool {
        false
    }

    /// Whether its far end has gone for good.
    fn is_closed(&self) -> bool {
        false
    }

    /// Returns the length of a frame, if one was waiting.
    fn receive(&mut self, room: &mut [u8]) -> Option<usize>;

    /// Readable while a frame waits.
    fn source(&self) -> BorrowedFd<'_>;
}

pub fn start(port: impl BridgePort + 'static) -> Box<dyn NetworkBackend> {
    Box::new(Bridge { port, room: [0; LARGEST] })
}

struct Bridge<P> {
    port: P,
    room: [u8; LARGEST],
}

impl<P: BridgePort> Bridge<P> {
    fn send_whole(&mut self, frame: &mut [u8], offload: Offload) -> Option<()> {
        offload.checksum.map_or(Some(()), |checksum| checksum.complete(frame))?;
        (ETHERNET_HEADER_LEN..=LARGEST).contains(&frame.len()).then(|| self.port.send(frame))
    }

    fn send_in_segments(&mut self, frame: &mut [u8], size: NonZeroU16) -> Option<()> {
        let (ethernet, rest) = frame.split_at_mut_checked(ETHERNET_HEADER_LEN)?;
        let packet = Packet::parse(rest).filter(|it| it.header.protocol == IpProtocol::Tcp)?;
        let (size, mtu) = (size.get().into(), ETHERNET_MTU.into());
        segments::cut(&packet.header, packet.payload(), size, mtu, |header, segment| {
            let frame = &mut self.room[..ETHERNET_HEADER_LEN + header.len() + segment.len()];
            let (start, rest) = frame.split_at_mut(ETHERNET_HEADER_LEN);
            start.copy_from_slice(ethernet);
            header.write(rest);
            rest[header.len()..].copy_from_slice(segment);
            self.port.send(frame);
        })
    }
}

impl<P: BridgePort> NetworkBackend for Bridge<P> {
    fn restart(&mut self, _: GuestOffloads) {
        self.room.fill(0);
    }

    fn transmit(&mut self, frame: &mut [u8], offload: Offload, _: Instant) {
        match offload.segment_size {
            Some(size) => self.send_in_segments(frame, size),
            None => self.send_whole(frame, offload),
        };
    }

    fn service(&mut self, now: Instant) -> Option<Instant> {
        self.port.flush().then(|| now + RETRY)
    }

    fn receive(&mut self) -> Option<(&[u8], Offload)> {
        let len = self.port.receive(&mut self.room)?;
        Some((&self.room[..len], Offload::default()))
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.port.source()
    }
}
