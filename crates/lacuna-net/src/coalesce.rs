//! Joins a TCP stream's consecutive segments, as a card's receive offload would, so that the guest handles one frame.

use std::num::NonZeroU16;

use smoltcp::wire::{ETHERNET_HEADER_LEN, IpProtocol, Ipv4Packet, TcpPacket, TcpSeqNumber};

use crate::packet::{Header, parse_header, two_bytes};
use crate::{GuestOffloads, Offload, PartialChecksum};

const ACK: u8 = 0x10;
const PSH: u8 = 0x08;
// Offsets in TCP's header.
const ACKNOWLEDGEMENT: usize = 8;
const FLAGS: usize = 13;
const CHECKSUM: usize = 16;
const OPTIONS: usize = 20;

/// An intact segment that has data, and nothing else to say.
struct Segment<'a> {
    /// Without its ID, which differs in each.
    ip: Header,
    ethernet: &'a [u8],
    tcp: &'a [u8],
    data: &'a [u8],
    sequence: TcpSeqNumber,
}

impl<'a> Segment<'a> {
    fn parse(frame: &'a [u8]) -> Option<Self> {
        let (ethernet, packet) = frame.split_at_checked(ETHERNET_HEADER_LEN)?;
        let (ip, start, end) = parse_header(packet)?;
        let ether_type: &[u8] = if ip.source.is_ipv4() { &[0x08, 0] } else { &[0x86, 0xdd] };
        let is_plain = ip.protocol == IpProtocol::Tcp
            && ip.fragment.is_none()
            && ethernet.ends_with(ether_type);
        let bytes =
            packet.get(start..).filter(|_| is_plain && (start, end) == (ip.len(), packet.len()))?;
        let segment = TcpPacket::new_checked(bytes).ok()?;
        let (tcp, data) = bytes.split_at(segment.header_len().into());
        let is_intact = || {
            (ip.source.is_ipv6() || Ipv4Packet::new_unchecked(packet).verify_checksum())
                && segment.verify_checksum(&ip.source.into(), &ip.destination.into())
        };
        (tcp[FLAGS] & !PSH == ACK && !data.is_empty() && is_intact()).then(|| Self {
            ip: Header { id: 0, ..ip },
            ethernet,
            tcp,
            data,
            sequence: segment.seq_number(),
        })
    }
}

/// The segments that have been joined so far, in a frame.
pub struct Run {
    ip: Header,
    tcp_len: usize,
    /// Of each segment's data but the last's.
    size: usize,
    next: TcpSeqNumber,
    count: usize,
    pub is_open: bool,
}

impl Run {
    /// `None` if no other segment can join this frame.
    pub fn start(frame: &[u8], offloads: GuestOffloads) -> Option<Self> {
        let first = Some(frame).filter(|_| offloads.checksums).and_then(Segment::parse)?;
        let is_taken =
            if first.ip.source.is_ipv4() { offloads.ipv4_segments } else { offloads.ipv6_segments };
        let (size, is_open) = (first.data.len(), first.tcp[FLAGS] == ACK);
        is_taken.then(|| Self {
            ip: first.ip,
            tcp_len: first.tcp.len(),
            size,
            next: first.sequence + size,
            count: 1,
            is_open,
        })
    }

    /// Returns whether `frame` goes on from `whole`, and was added to it.
    pub fn add(&mut self, whole: &mut Vec<u8>, frame: &[u8]) -> bool {
        let start = ETHERNET_HEADER_LEN + self.ip.len();
        let tcp = &whole[start..][..self.tcp_len];
        let follows = |it: &Segment| {
            let same = [0..4, ACKNOWLEDGEMENT..FLAGS, FLAGS + 1..CHECKSUM, OPTIONS..self.tcp_len];
            (it.ip, it.sequence, it.tcp.len()) == (self.ip, self.next, self.tcp_len)
                && it.data.len() <= self.size
                && whole.starts_with(it.ethernet)
                && same.into_iter().all(|part| it.tcp[part.clone()] == tcp[part])
        };
        let Some(next) = Segment::parse(frame).filter(follows) else { return false };
        whole.extend(next.data);
        whole[start + FLAGS] = next.tcp[FLAGS];
        (self.next, self.count) = (self.next + next.data.len(), self.count + 1);
        let has_room = whole.len() - start + self.size <= self.ip.max_payload();
        self.is_open = has_room && next.data.len() == self.size && next.tcp[FLAGS] == ACK;
        true
    }

    /// Makes the headers of `whole` fit it.
    pub fn finish(self, whole: &mut [u8]) -> Offload {
        if self.count == 1 {
            return Offload::default();
        }
        let start = ETHERNET_HEADER_LEN + self.ip.len();
        self.ip.write(&mut whole[ETHERNET_HEADER_LEN..]);
        let sum = self.ip.sum(whole.len() - start);
        whole[start + CHECKSUM..][..2].copy_from_slice(&sum.to_be_bytes());
        let [start, offset, size] =
            [start, CHECKSUM, self.size].map(|it| u16::from_be_bytes(two_bytes(it)));
        Offload {
            checksum: Some(PartialChecksum { start, offset }),
            segment_size: NonZeroU16::new(size),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: GuestOffloads =
        GuestOffloads { checksums: true, ipv4_segments: true, ipv6_segments: true };

    fn frame(sequence: u8, flags: u8, data: &[u8]) -> Vec<u8> {
        let ip = Header::new([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), IpProtocol::Tcp);
        let tcp = [0, 1, 0, 2, 0, 0, 0, sequence, 0, 0, 0, 9, 0x50, flags, 1, 0, 0, 0, 0, 0];
        let mut frame = [&[2; 12][..], &[8, 0], &[0; 20], &tcp, data].concat();
        ip.write(&mut frame[14..]);
        ip.fill_checksum(&mut frame[34..]);
        frame
    }

    #[test]
    fn only_the_next_intact_segment_joins_and_a_short_one_ends_the_run() {
        let mut whole = frame(0, ACK, b"abcd");
        assert!(Run::start(&whole, GuestOffloads { ipv4_segments: false, ..ALL }).is_none());
        let mut run = Run::start(&whole, ALL).unwrap();
        let mut damaged = frame(4, ACK, b"efgh");
        damaged[55] ^= 1;
        for other in
            [damaged, frame(5, ACK, b"efgh"), frame(4, ACK | 1, b"efgh"), frame(4, ACK, b"efghi")]
        {
            assert!(!run.add(&mut whole, &other));
        }
        assert!(run.add(&mut whole, &frame(4, ACK, b"efgh")) && run.is_open);
        assert!(run.add(&mut whole, &frame(8, ACK | PSH, b"i")) && !run.is_open);
        let offload = run.finish(&mut whole);
        offload.checksum.unwrap().complete(&mut whole);
        assert_eq!(
            (whole, offload.segment_size),
            (frame(0, ACK | PSH, b"abcdefghi"), NonZeroU16::new(4))
        );
    }
}
