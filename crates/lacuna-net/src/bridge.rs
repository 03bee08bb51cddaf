//! Puts a guest's frames on a real network, and finishes the checksums and the segmentation that the guest left to
//! its card. It joins the segments that arrive together.

use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use smoltcp::wire::{ETHERNET_HEADER_LEN, IpProtocol, TcpPacket};

use crate::coalesce::Run;
use crate::link::ETHERNET_MTU;
use crate::packet::Packet;
use crate::{GuestOffloads, NetworkBackend, Offload, segments};

pub const LARGEST: usize = ETHERNET_HEADER_LEN + ETHERNET_MTU as usize;
pub(crate) const RETRY: Duration = Duration::from_millis(2);

/// It carries finished frames, and drops those that it cannot send.
pub trait BridgePort: Send {
    /// It may overwrite the frame.
    fn send(&mut self, frame: &mut [u8]);

    /// The longest TCP frame that its card cuts into segments, if it does that.
    fn longest_uncut(&self) -> Option<usize> {
        None
    }

    /// The frame is longer than [`LARGEST`], and its checksum has only the pseudo-header's sum. It may be overwritten.
    fn send_uncut(&mut self, _frame: &mut Vec<u8>, _size: NonZeroU16) {}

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
    Box::new(Bridge {
        port,
        offloads: GuestOffloads::default(),
        frame: Vec::new(),
        room: [0; LARGEST],
        held: None,
    })
}

struct Bridge<P> {
    port: P,
    offloads: GuestOffloads,
    /// The one that is being put together, for the port or for the guest.
    frame: Vec<u8>,
    room: [u8; LARGEST],
    /// The length of a frame in `room` that the guest gets next.
    held: Option<usize>,
}

impl<P: BridgePort> Bridge<P> {
    fn send_whole(&mut self, frame: &mut [u8], offload: Offload) -> Option<()> {
        offload.checksum.map_or(Some(()), |checksum| checksum.complete(frame))?;
        (ETHERNET_HEADER_LEN..=LARGEST).contains(&frame.len()).then(|| self.port.send(frame))
    }

    fn send_in_segments(&mut self, frame: &mut [u8], size: NonZeroU16) -> Option<()> {
        let (ethernet, rest) = frame.split_at_mut_checked(ETHERNET_HEADER_LEN)?;
        let packet = Packet::parse(rest).filter(|it| it.header.protocol == IpProtocol::Tcp)?;
        let mtu = usize::from(ETHERNET_MTU);
        let headers = packet.header.len()
            + usize::from(TcpPacket::new_checked(packet.payload()).ok()?.header_len());
        // Only segments that fill the link go to the card, so that a piece which fits in one frame is one segment.
        let full = NonZeroU16::new((mtu - headers).try_into().ok()?)?;
        let (size, mtu) = match self.port.longest_uncut().filter(|_| size >= full) {
            Some(longest) => {
                let most = longest - ETHERNET_HEADER_LEN - headers;
                (most - most % usize::from(full.get()), longest)
            }
            None => (size.get().into(), mtu),
        };
        segments::cut(&packet.header, packet.payload(), size, mtu, |header, segment| {
            let frame = &mut self.frame;
            ethernet.clone_into(frame);
            frame.resize(ETHERNET_HEADER_LEN + header.len(), 0);
            frame.extend(segment);
            header.write(&mut frame[ETHERNET_HEADER_LEN..]);
            if frame.len() <= LARGEST {
                return self.port.send(frame);
            }
            TcpPacket::new_unchecked(&mut frame[ETHERNET_HEADER_LEN + header.len()..])
                .set_checksum(header.sum(segment.len()));
            self.port.send_uncut(frame, full);
        })
    }
}

impl<P: BridgePort> NetworkBackend for Bridge<P> {
    fn restart(&mut self, offloads: GuestOffloads) {
        self.room.fill(0);
        (self.offloads, self.frame, self.held) = (offloads, Vec::new(), None);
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
        let len = self.held.take().or_else(|| self.port.receive(&mut self.room))?;
        self.room[..len].clone_into(&mut self.frame);
        let Some(mut run) = Run::start(&self.frame, self.offloads) else {
            return Some((&self.frame, Offload::default()));
        };
        while run.is_open
            && self.held.is_none()
            && let Some(len) = self.port.receive(&mut self.room)
        {
            self.held = (!run.add(&mut self.frame, &self.room[..len])).then_some(len);
        }
        let offload = run.finish(&mut self.frame);
        Some((&self.frame, offload))
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.port.source()
    }
}
