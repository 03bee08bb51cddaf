//! smoltcp, as the far end of one of the guest's TCP connections. Each has a stack of its own, since
//! smoltcp looks through all of a stack's sockets for every packet.

use std::num::{NonZeroU16, NonZeroUsize};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::rand::{GetRandomFlags, getrandom};
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium, PacketMeta};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant as Time;
use smoltcp::wire::{HardwareAddress, IpCidr, TcpPacket};

use crate::link::ETHERNET_MTU;
use crate::outbox::Outbox;
use crate::packet::Packet;

/// In each direction. They span only the link to the guest: the host's kernel has the real window.
const LARGE_BUFFER: usize = 256 << 10;
const SMALL_BUFFER: usize = 16 << 10;
const MAX_LARGE: usize = 32;
/// Finds connections that the guest has forgotten.
const KEEP_ALIVE: Duration = Duration::from_secs(300);

/// Each connection with large buffers holds a copy.
#[derive(Clone, Default)]
pub struct Allowance(Arc<()>);

pub struct Stack {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    born: Instant,
    time: Time,
    _share: Option<Allowance>,
}

/// Answers a segment with a reset.
pub fn refuse(packet: &Packet, outbox: &mut Outbox) {
    let mut cable = Cable { arriving: Some(packet.bytes), outbox };
    interface(packet, &mut cable).poll(Time::ZERO, &mut cable, &mut SocketSet::new(Vec::new()));
}

fn interface(first: &Packet, cable: &mut Cable) -> Interface {
    let (mut config, mut seed) = (Config::new(HardwareAddress::Ip), [0; 8]);
    // It only keeps sequence numbers apart, on a link that nobody else is on.
    let _ = getrandom(&mut seed, GetRandomFlags::empty());
    config.random_seed = u64::from_ne_bytes(seed);
    let mut interface = Interface::new(config, cable, Time::ZERO);
    let address = first.header.destination;
    let alone = IpCidr::new(address.into(), if address.is_ipv4() { 32 } else { 128 });
    interface.update_ip_addrs(|addresses| addresses.extend([alone]));
    interface
}

impl Stack {
    pub fn accept(syn: &Packet, allowance: &Allowance, outbox: &mut Outbox, now: Instant) -> Self {
        let share = (Arc::strong_count(&allowance.0) <= MAX_LARGE).then(|| allowance.clone());
        let buffer =
            || SocketBuffer::new(vec![0; share.as_ref().map_or(SMALL_BUFFER, |_| LARGE_BUFFER)]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.set_keep_alive(Some(KEEP_ALIVE.into()));
        // On port 0 it stays closed, and refuses.
        let _ = socket.listen(TcpPacket::new_unchecked(syn.payload()).dst_port());
        let mut sockets = SocketSet::new(Vec::new());
        let handle = sockets.add(socket);
        let interface = interface(syn, &mut Cable { arriving: None, outbox });
        let mut stack =
            Self { interface, sockets, handle, born: now, time: Time::ZERO, _share: share };
        stack.feed(syn.bytes, outbox, now);
        stack
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// It stands still in TIME-WAIT, whose end would discard what the host has yet to take.
    fn time(&mut self, now: Instant) -> Time {
        if self.socket().state() != State::TimeWait {
            self.time = Time::ZERO + now.saturating_duration_since(self.born).into();
        }
        self.time
    }

    pub fn feed(&mut self, packet: &[u8], outbox: &mut Outbox, now: Instant) {
        let (time, mut cable) = (self.time(now), Cable { arriving: Some(packet), outbox });
        self.interface.poll_ingress_single(time, &mut cable, &mut self.sockets);
    }

    /// Returns whether it sent all that it may.
    pub fn flush(&mut self, outbox: &mut Outbox, now: Instant) -> bool {
        let (time, mut cable) = (self.time(now), Cable { arriving: None, outbox });
        while self.interface.poll_egress(time, &mut cable, &mut self.sockets) != PollResult::None {}
        outbox.has_room()
    }

    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        let time = self.time(now);
        let delay = self.interface.poll_delay(time, &self.sockets)?;
        (self.socket().state() != State::TimeWait).then(|| now + delay.into())
    }
}

struct Cable<'a> {
    arriving: Option<&'a [u8]>,
    outbox: &'a mut Outbox,
}

struct Arrival<'a>(&'a [u8]);

struct Departure<'a> {
    outbox: &'a mut Outbox,
    segment_size: Option<NonZeroU16>,
}

impl phy::Device for Cable<'_> {
    type RxToken<'a>
        = Arrival<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Departure<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Time) -> Option<(Arrival<'_>, Departure<'_>)> {
        Some((
            Arrival(self.arriving.take()?),
            Departure { outbox: self.outbox, segment_size: None },
        ))
    }

    fn transmit(&mut self, _: Time) -> Option<Departure<'_>> {
        self.outbox.has_room().then_some(Departure { outbox: self.outbox, segment_size: None })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = ETHERNET_MTU.into();
        capabilities.checksum.ipv4 = Checksum::None;
        capabilities.checksum.tcp = Checksum::None;
        let guest = self.outbox.abilities;
        let largest =
            |is_able| NonZeroUsize::new(u16::MAX.into()).filter(|_| is_able && guest.checksums);
        capabilities.segmentation.tcpv4 = largest(guest.ipv4_segments);
        capabilities.segmentation.tcpv6 = largest(guest.ipv6_segments);
        capabilities
    }
}

impl phy::RxToken for Arrival<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Departure<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        self.outbox.push_tcp(len, self.segment_size, write)
    }

    fn set_meta(&mut self, meta: PacketMeta) {
        self.segment_size = meta.segmentation_offload_size;
    }
}
