//! What a guest puts on its cable. Bytes at random would seldom have its address, or their own length.

use std::collections::VecDeque;
use std::io::PipeReader;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use arbitrary::Arbitrary;
use lacuna_net::bridge::BridgePort;
use lacuna_net::link::{GATEWAY, GUEST, NAME_SERVERS};
use lacuna_net::{GuestOffloads, MAX_FRAME, NetworkBackend, Offload, PartialChecksum};

use crate::Payload;

const ETHERNET_ADDRESSES: [u8; 12] = [2; 12];
const GUEST_IPV6: Ipv6Addr = Ipv6Addr::from_bits(GATEWAY.1.to_bits() + 0x100);
const SERVER: (Ipv4Addr, Ipv6Addr) =
    (Ipv4Addr::new(203, 0, 113, 1), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
pub const TCP: u8 = 6;
const UDP: u8 = 17;
/// The servers' port.
pub const ECHO: u8 = 7;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Far {
    Gateway { is_ipv6: bool },
    Server { is_ipv6: bool },
    NameServer,
    Any(IpAddr),
}

#[derive(Arbitrary, Debug)]
pub enum Body {
    Tcp {
        numbers: [u32; 2],
        options: u8,
        flags: u8,
        window: u16,
        rest: Payload,
    },
    Udp {
        from: u8,
        to: u8,
        data: Payload,
    },
    Dhcp {
        kind: u8,
        options: Payload,
    },
    Icmp {
        kind: u8,
        rest: Payload,
    },
    /// As an error quotes it.
    IcmpAbout {
        kind: u8,
        packet: Box<Packet>,
    },
    SolicitGateway,
    Any(u8, Payload),
}

impl Body {
    /// Returns the protocol too.
    fn bytes(&self, is_ipv6: bool) -> (u8, Vec<u8>) {
        let icmp = if is_ipv6 { 58 } else { 1 };
        let udp = |from, to, data: &[u8]| {
            let [high, low] = u16::try_from(8 + data.len()).unwrap().to_be_bytes();
            (UDP, [&[0, from, 0, to, high, low, 0, 0], data].concat())
        };
        match self {
            Self::Tcp { numbers, options, flags, window, rest } => {
                let ([ours, theirs], [high, low]) =
                    (numbers.map(u32::to_be_bytes), window.to_be_bytes());
                let header = [
                    [4, 0, 0, ECHO],
                    ours,
                    theirs,
                    [(5 + options % 11) << 4, *flags, high, low],
                    [0; 4],
                ];
                (TCP, [header.as_flattened(), &rest.0].concat())
            }
            Self::Udp { from, to, data } => udp(*from, *to, &data.0),
            Self::Dhcp { kind, options } => udp(
                68,
                67,
                &[&[1; 236][..], &[99, 130, 83, 99, 53, 1, kind % 8], &options.0].concat(),
            ),
            Self::Icmp { kind, rest } => (icmp, [&[*kind, 0, 0, 0], &*rest.0].concat()),
            Self::IcmpAbout { kind, packet } => {
                (icmp, [&[kind % 16, 0, 0, 0, 0, 0, 0, 0], &*packet.bytes(None)].concat())
            }
            Self::SolicitGateway => {
                (icmp, [&[135, 0, 0, 0, 0, 0, 0, 0][..], &GATEWAY.1.octets()].concat())
            }
            Self::Any(protocol, payload) => (*protocol, payload.0.clone()),
        }
    }
}

#[derive(Arbitrary, Debug)]
pub struct Packet {
    pub far: Far,
    /// IPv4's flags and offset.
    pub fragment: Option<u16>,
    /// Zeros, since a long input is slow to find.
    pub padding: Option<u16>,
    pub body: Body,
}

impl Packet {
    pub fn plain(far: Far, body: Body) -> Self {
        Self { far, fragment: None, padding: None, body }
    }

    /// From the guest, or else toward the addresses in `inward`.
    pub fn bytes(&self, inward: Option<(Ipv4Addr, Ipv6Addr)>) -> Vec<u8> {
        let either =
            |is_ipv6, (ipv4, ipv6)| if is_ipv6 { IpAddr::V6(ipv6) } else { IpAddr::V4(ipv4) };
        let far = match self.far {
            Far::Gateway { is_ipv6 } => either(is_ipv6, GATEWAY),
            Far::Server { is_ipv6 } => either(is_ipv6, SERVER),
            Far::NameServer => NAME_SERVERS[0].0.into(),
            Far::Any(address) => address,
        };
        let (near, (protocol, payload)) =
            (inward.unwrap_or((GUEST, GUEST_IPV6)), self.body.bytes(far.is_ipv6()));
        let len = u16::try_from(payload.len() + usize::from(self.padding.unwrap_or(0)))
            .unwrap_or(u16::MAX);
        let (mut bytes, mut ends) = match far {
            IpAddr::V4(far) => {
                let [[a, b], [c, d]] =
                    [len.saturating_add(20), self.fragment.unwrap_or(0)].map(u16::to_be_bytes);
                let ends = [near.0, far].map(|it| it.octets().to_vec());
                (vec![0x45, 0, a, b, 0, 0, c, d, 64, protocol, 0, 0], ends)
            }
            IpAddr::V6(far) => {
                let [a, b] = len.to_be_bytes();
                (
                    vec![0x60, 0, 0, 0, a, b, protocol, 255],
                    [near.1, far].map(|it| it.octets().into()),
                )
            }
        };
        ends.rotate_left(inward.is_some().into());
        bytes.extend(ends.concat());
        let end = bytes.len() + usize::from(len);
        bytes.extend(payload);
        bytes.resize(end, 0);
        bytes
    }
}

#[derive(Arbitrary, Debug)]
pub enum Sending {
    Frame(Payload, Undone),
    Packet(Packet, Option<Undone>),
    /// A request for the gateway, with one byte changed.
    Arp(u8, u8),
    Restart([bool; 3]),
}

#[derive(Arbitrary, Debug, Default)]
pub struct Undone {
    checksum: Option<(u16, u16)>,
    segment_size: Option<NonZeroU16>,
}

impl Sending {
    pub fn apply(self, network: &mut dyn NetworkBackend, now: Instant) {
        let (mut frame, Undone { checksum, segment_size }) = match self {
            Self::Frame(frame, undone) => (frame.0, undone),
            Self::Packet(packet, undone) => {
                let packet = packet.bytes(None);
                let kind = if packet[0] == 0x45 { [0x08, 0x00] } else { [0x86, 0xdd] };
                ([&ETHERNET_ADDRESSES[..], &kind, &packet].concat(), undone.unwrap_or_default())
            }
            Self::Arp(index, byte) => {
                let start = [0, 1, 8, 0, 6, 4, 0, 1, 2, 2, 2, 2, 2, 2];
                let mut request =
                    [&start[..], &GUEST.octets(), &[0; 6], &GATEWAY.0.octets()].concat();
                request[usize::from(index % 28)] = byte;
                ([&ETHERNET_ADDRESSES[..], &[0x08, 0x06], &request].concat(), Undone::default())
            }
            Self::Restart([checksums, ipv4_segments, ipv6_segments]) => {
                return network.restart(GuestOffloads { checksums, ipv4_segments, ipv6_segments });
            }
        };
        let checksum = checksum.map(|(start, offset)| PartialChecksum { start, offset });
        network.transmit(&mut frame, Offload { checksum, segment_size }, now);
    }
}

/// Shows `guest` each frame that the back end now has for it.
pub fn collect(network: &mut dyn NetworkBackend, now: Instant, mut guest: impl FnMut(&[u8])) {
    network.service(now);
    while let Some((frame, _)) = network.receive() {
        assert!(frame.len() <= MAX_FRAME);
        guest(frame);
    }
}

/// Sends frames back.
pub struct Wire(VecDeque<Vec<u8>>, PipeReader);

impl Default for Wire {
    fn default() -> Self {
        Self(VecDeque::new(), std::io::pipe().unwrap().0)
    }
}

impl BridgePort for Wire {
    fn send(&mut self, frame: &mut [u8]) {
        assert!((14..=1514).contains(&frame.len()));
        self.0.truncate(63);
        self.0.push_back(frame.into());
    }

    fn receive(&mut self, room: &mut [u8]) -> Option<usize> {
        let frame = self.0.pop_front()?;
        room[..frame.len()].copy_from_slice(&frame);
        Some(frame.len())
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}
