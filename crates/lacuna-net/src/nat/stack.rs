//! smoltcp, as the far end of one of the guest's TCP connections. Each has a stack of its own, since
//! smoltcp looks through all of a stack's sockets for every packet.

use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::rand::{GetRandomFlags, getrandom};
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant as Time;
use smoltcp::wire::{HardwareAddress, IpCidr, TcpPacket, TcpRepr};

use super::FlowKey;
use crate::GuestOffloads;
use crate::link::ETHERNET_MTU;
use crate::outbox::Outbox;
use crate::packet::{Header, Packet};

/// The size of a connection's buffer in each direction. It spans only the link to the guest, since the host's kernel
/// has the real window. With one byte more, smoltcp would scale its first window past the buffer, and panic when that
/// fills.
const LARGE_BUFFER: usize = (256 << 10) - 1;
const SMALL_BUFFER: usize = 16 << 10;
const MAX_LARGE: usize = 32;
/// Finds connections that the guest has forgotten.
const KEEP_ALIVE: Duration = Duration::from_secs(300);
/// A client of a published port waits this long for a guest that is still booting.
const CONNECT_TIME: Duration = Duration::from_secs(120);

/// Counts the connections that have large buffers: each of those holds a clone.
#[derive(Clone, Default)]
pub struct BufferQuota(Arc<()>);

pub struct Stack {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    segment_size: Option<NonZeroU16>,
    started: Instant,
    time: Time,
    _share: Option<BufferQuota>,
}

/// Answers a segment with a reset.
pub fn refuse(packet: &Packet, outbox: &mut Outbox) {
    let mut link = GuestLink { arriving: Some(packet.bytes), outbox, segment_size: None };
    interface(packet.header.destination, &mut link).poll(
        Time::ZERO,
        &mut link,
        &mut SocketSet::new(Vec::new()),
    );
}

fn interface(address: IpAddr, link: &mut GuestLink) -> Interface {
    let (mut config, mut seed) = (Config::new(HardwareAddress::Ip), [0; 8]);
    // It only keeps sequence numbers apart, on a link that nobody else is on.
    let _ = getrandom(&mut seed, GetRandomFlags::empty());
    config.random_seed = u64::from_ne_bytes(seed);
    let mut interface = Interface::new(config, link, Time::ZERO);
    let alone = IpCidr::new(address.into(), if address.is_ipv4() { 32 } else { 128 });
    interface.update_ip_addrs(|addresses| addresses.extend([alone]));
    interface
}

/// The segment size that a SYN asks for, if its guest can take many segments as one packet.
fn size_to_cut_to(syn: &Packet, guest: GuestOffloads) -> Option<NonZeroU16> {
    const UNLESS_ASKED: u16 = 536;
    let Header { source, destination, .. } = syn.header;
    let is_able = if source.is_ipv4() { guest.ipv4_segments } else { guest.ipv6_segments };
    let tcp = TcpPacket::new_unchecked(syn.payload());
    let unchecked = ChecksumCapabilities::ignored();
    let asked =
        TcpRepr::parse(&tcp, &source.into(), &destination.into(), &unchecked).ok()?.max_seg_size;
    NonZeroU16::new(asked.unwrap_or(UNLESS_ASKED)).filter(|_| is_able && guest.checksums)
}

impl Stack {
    /// Its socket is closed.
    fn new(
        address: IpAddr,
        segment_size: Option<NonZeroU16>,
        quota: &BufferQuota,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Self {
        let share = (Arc::strong_count(&quota.0) <= MAX_LARGE).then(|| quota.clone());
        let buffer =
            || SocketBuffer::new(vec![0; share.as_ref().map_or(SMALL_BUFFER, |_| LARGE_BUFFER)]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.set_keep_alive(Some(KEEP_ALIVE.into()));
        let mut sockets = SocketSet::new(Vec::new());
        let handle = sockets.add(socket);
        let interface = interface(address, &mut GuestLink { arriving: None, outbox, segment_size });
        Self {
            interface,
            sockets,
            handle,
            segment_size,
            started: now,
            time: Time::ZERO,
            _share: share,
        }
    }

    pub fn accept(syn: &Packet, quota: &BufferQuota, outbox: &mut Outbox, now: Instant) -> Self {
        let segment_size = size_to_cut_to(syn, outbox.offloads);
        let mut stack = Self::new(syn.header.destination, segment_size, quota, outbox, now);
        // On port 0 it stays closed, and refuses.
        let _ = stack.socket().listen(TcpPacket::new_unchecked(syn.payload()).dst_port());
        stack.feed(syn.bytes, outbox, now);
        stack
    }

    /// Its SYN goes out with the first flush.
    pub fn connect(key: FlowKey, quota: &BufferQuota, outbox: &mut Outbox, now: Instant) -> Self {
        let mut stack = Self::new(key.remote.ip(), None, quota, outbox, now);
        let socket = stack.sockets.get_mut::<Socket>(stack.handle);
        let _stays_closed = socket.connect(stack.interface.context(), key.guest, key.remote);
        stack
    }

    /// Whether the guest has left its SYN unanswered for too long.
    pub fn is_unanswered(&mut self, now: Instant) -> bool {
        self.socket().state() == State::SynSent && self.started + CONNECT_TIME < now
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// smoltcp's clock. It stands still in TIME-WAIT, whose end would discard what the host has yet to take.
    fn time(&mut self, now: Instant) -> Time {
        if self.socket().state() != State::TimeWait {
            self.time = Time::ZERO + now.saturating_duration_since(self.started).into();
        }
        self.time
    }

    pub fn feed(&mut self, packet: &[u8], outbox: &mut Outbox, now: Instant) {
        let time = self.time(now);
        let mut link =
            GuestLink { arriving: Some(packet), outbox, segment_size: self.segment_size };
        self.interface.poll_ingress_single(time, &mut link, &mut self.sockets);
    }

    /// Returns whether it sent all that it may.
    pub fn flush(&mut self, outbox: &mut Outbox, now: Instant) -> bool {
        let time = self.time(now);
        let mut link = GuestLink { arriving: None, outbox, segment_size: self.segment_size };
        while self.interface.poll_egress(time, &mut link, &mut self.sockets) != PollResult::None {}
        outbox.has_room()
    }

    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        let time = self.time(now);
        let delay = self.interface.poll_delay(time, &self.sockets)?;
        (self.socket().state() != State::TimeWait).then(|| now + delay.into())
    }
}

struct GuestLink<'a> {
    arriving: Option<&'a [u8]>,
    outbox: &'a mut Outbox,
    segment_size: Option<NonZeroU16>,
}

struct Incoming<'a>(&'a [u8]);

impl phy::Device for GuestLink<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a mut Self
    where
        Self: 'a;

    fn receive(&mut self, _: Time) -> Option<(Incoming<'_>, &mut Self)> {
        Some((Incoming(self.arriving.take()?), self))
    }

    fn transmit(&mut self, _: Time) -> Option<&mut Self> {
        self.outbox.has_room().then_some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.checksum.ipv4 = Checksum::None;
        capabilities.checksum.tcp = Checksum::None;
        // smoltcp 0.14 drops an IPv6 packet over the MTU, even one that it left to be cut.
        let largest = self.segment_size.map(|_| u16::MAX);
        capabilities.max_transmission_unit = largest.unwrap_or(ETHERNET_MTU).into();
        let largest = largest.and_then(|size| NonZeroUsize::new(size.into()));
        (capabilities.segmentation.tcpv4, capabilities.segmentation.tcpv6) = (largest, largest);
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for &mut GuestLink<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        self.outbox.push_tcp(len, self.segment_size, write)
    }
}
