//! The frames that wait for the guest.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::ops::Range;

use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetProtocol, TcpPacket};

use crate::link::{ETHERNET_MTU, GATEWAY_MAC};
use crate::packet::{Header, Packet, complete_checksum, two_bytes};
use crate::{GuestOffloads, MAX_FRAME, Offload, PartialChecksum, fragments};

/// With so many bytes waiting, nothing more is read from the host.
const CROWDED: usize = 256 << 10;
/// With so many waiting, the guest is not reading, and loses the answers to what it sends.
const FULL: usize = CROWDED + 2 * MAX_FRAME;

pub struct Outbox {
    pub offloads: GuestOffloads,
    pub guest_mac: [u8; 6],
    /// Used from the start again whenever the guest has taken all.
    bytes: Vec<u8>,
    frames: VecDeque<(Range<usize>, Offload)>,
    next_id: u32,
}

impl Outbox {
    pub fn new(offloads: GuestOffloads) -> Self {
        let (bytes, frames) = (vec![0; FULL + MAX_FRAME], VecDeque::new());
        Self { offloads, guest_mac: [0xff; 6], bytes, frames, next_id: 0 }
    }

    fn end(&self) -> usize {
        self.frames.back().map_or(0, |(range, _)| range.end)
    }

    pub fn has_room(&self) -> bool {
        self.end() < CROWDED
    }

    pub fn take(&mut self) -> Option<(&[u8], Offload)> {
        self.frames.pop_front().map(|(range, offload)| (&self.bytes[range], offload))
    }

    /// `fill` writes the `len` bytes after the Ethernet header.
    pub fn push_frame<T>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> (EthernetProtocol, Offload, T),
    ) -> T {
        let range = self.end()..self.end() + ETHERNET_HEADER_LEN + len;
        let (header, payload) = self.bytes[range.clone()].split_at_mut(ETHERNET_HEADER_LEN);
        let (protocol, offload, result) = fill(payload);
        header[..6].copy_from_slice(&self.guest_mac);
        header[6..12].copy_from_slice(&GATEWAY_MAC);
        header[12..].copy_from_slice(&u16::from(protocol).to_be_bytes());
        if range.end <= FULL {
            self.frames.push_back((range, offload));
        }
        result
    }

    /// Passes a packet on as it is.
    pub fn push(&mut self, header: &Header, payload: &[u8]) {
        self.push_frame(header.len() + payload.len(), |bytes| {
            header.write(bytes);
            bytes[header.len()..].copy_from_slice(payload);
            (ethernet_protocol(bytes), Offload::default(), ())
        });
    }

    /// Gives a new packet its checksum, and splits it if the link needs that.
    pub fn send(&mut self, header: &Header, payload: &mut [u8]) {
        self.next_id = self.next_id.wrapping_add(1);
        let header = Header { id: self.next_id, ..*header };
        header.fill_checksum(payload);
        fragments::split(&header, payload, ETHERNET_MTU.into(), |header, part| {
            self.push(header, part)
        });
    }

    /// `fill` writes a TCP packet without its checksum. The guest cuts it, if it has more data than that size.
    pub fn push_tcp<T>(
        &mut self,
        len: usize,
        segment_size: Option<NonZeroU16>,
        fill: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        const FIELD: u16 = 16;
        let guest_sums = self.offloads.checksums;
        self.push_frame(len, |bytes| {
            let (result, mut data_len) = (fill(bytes), 0);
            let checksum = Packet::parse(bytes).and_then(|mut packet| {
                data_len = TcpPacket::new_checked(packet.payload()).ok()?.payload().len();
                let sum = packet.header.sum(packet.payload().len());
                packet.payload_mut()[FIELD.into()..][..2].copy_from_slice(&sum.to_be_bytes());
                if !guest_sums {
                    complete_checksum(packet.payload_mut(), FIELD.into());
                }
                let start =
                    u16::from_be_bytes(two_bytes(ETHERNET_HEADER_LEN + packet.header.len()));
                guest_sums.then_some(PartialChecksum { start, offset: FIELD })
            });
            let segment_size = segment_size.filter(|size| data_len > size.get().into());
            (ethernet_protocol(bytes), Offload { checksum, segment_size }, result)
        })
    }
}

fn ethernet_protocol(packet: &[u8]) -> EthernetProtocol {
    if packet[0] >> 4 == 4 { EthernetProtocol::Ipv4 } else { EthernetProtocol::Ipv6 }
}
