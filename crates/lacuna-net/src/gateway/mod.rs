//! The router at the other end of a guest's link. It configures the guest, and hands its packets to an uplink.

mod dhcp;
mod neighbours;

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol};

pub use self::neighbours::ask_for_guest;
use crate::fragments::Reassembler;
use crate::outbox::Outbox;
use crate::packet::Packet;
use crate::{GuestOffloads, NetworkBackend, Offload, icmp, link};

const ADVERTISING_INTERVAL: Duration = Duration::from_secs(30 * 60);

/// The way from the gateway to the world.
pub trait Uplink: Send {
    fn offer(&self) -> LinkConfig;

    /// The packet is whole, and from the guest's own address. If it is TCP, its checksum means nothing.
    fn forward(
        &mut self,
        packet: Packet,
        segment_size: Option<NonZeroU16>,
        outbox: &mut Outbox,
        now: Instant,
    );

    /// Returns when it is next due.
    fn service(&mut self, outbox: &mut Outbox, now: Instant) -> Option<Instant>;

    fn source(&self) -> BorrowedFd<'_>;

    fn forget_guest(&mut self);
}

/// What a guest is told about its network.
pub struct LinkConfig {
    pub mtu: u16,
    /// A guest uses no more than three of each version.
    pub name_servers: Vec<IpAddr>,
    pub has_ipv6: bool,
    /// Whether the guest may have an address in [`link::QEMU`] instead.
    pub takes_qemus_addresses: bool,
}

pub struct Gateway<U> {
    uplink: U,
    offer: LinkConfig,
    outbox: Outbox,
    reassembler: Reassembler,
    /// `None` until the guest shows an interest in IPv6.
    next_advertisement: Option<Instant>,
}

impl<U: Uplink> Gateway<U> {
    pub fn new(uplink: U) -> Self {
        let offer = uplink.offer();
        let outbox = Outbox::new(GuestOffloads::default());
        let reassembler = Reassembler::default();
        Self { uplink, offer, outbox, reassembler, next_advertisement: None }
    }

    fn take_frame(&mut self, frame: &mut [u8], offload: Offload, now: Instant) -> Option<()> {
        let ethernet = EthernetFrame::new_checked(&*frame).ok()?;
        self.outbox.guest_mac = Some(ethernet.src_addr()).filter(|mac| mac.is_unicast())?.0;
        match ethernet.ethertype() {
            EthernetProtocol::Arp => {
                return neighbours::answer_arp(ethernet.payload(), &mut self.outbox);
            }
            EthernetProtocol::Ipv4 | EthernetProtocol::Ipv6 => {}
            EthernetProtocol::Unknown(_) => return None,
        }
        // The checksum is completed here, since it may belong to a tunnelled packet that no uplink would find.
        if let (Some(checksum), None) = (offload.checksum, offload.segment_size) {
            checksum.complete(frame)?;
        }
        let packet = Packet::parse(&mut frame[ETHERNET_HEADER_LEN..])?;
        if let Some(fragment) = packet.header.fragment {
            let (header, mut bytes) = self.reassembler.add(&packet, fragment)?;
            self.route(Packet { header, bytes: &mut bytes }, None, now);
        } else {
            self.route(packet, offload.segment_size, now);
        }
        Some(())
    }

    fn route(&mut self, mut packet: Packet, segment_size: Option<NonZeroU16>, now: Instant) {
        let source = packet.header.source;
        let destination = link::unaliased(source, packet.header.destination);
        let is_guests = link::is_guests(source)
            || self.offer.takes_qemus_addresses && link::is_qemu_guests(source);
        let is_for_one = !destination.is_multicast()
            && !destination.is_unspecified()
            && destination != Ipv4Addr::BROADCAST
            && (link::is_gateways(destination) || !link::contains(destination));
        if let Some(request) = dhcp::request(&packet) {
            dhcp::answer(request, &self.offer, &mut self.outbox);
        } else if neighbours::is_router_solicitation(&packet) {
            self.next_advertisement = self.offer.has_ipv6.then_some(now);
        } else if let Some(target) = neighbours::solicited(&packet) {
            neighbours::advertise(target, source, &mut self.outbox);
        } else if link::is_gateways(destination) && icmp::echo_id(&packet).is_some() {
            icmp::answer_echo(&mut packet, &mut self.outbox);
        } else if is_for_one && is_guests {
            self.uplink.forward(packet, segment_size, &mut self.outbox, now);
        }
    }
}

impl<U: Uplink> NetworkBackend for Gateway<U> {
    fn restart(&mut self, offloads: GuestOffloads) {
        self.uplink.forget_guest();
        (self.outbox, self.reassembler) = (Outbox::new(offloads), Reassembler::default());
        self.next_advertisement = None;
    }

    fn transmit(&mut self, frame: &mut [u8], offload: Offload, now: Instant) {
        self.take_frame(frame, offload, now);
    }

    fn service(&mut self, now: Instant) -> Option<Instant> {
        if let Some(time) = self.next_advertisement.as_mut().filter(|time| **time <= now) {
            neighbours::advertise_router(&self.offer, &mut self.outbox);
            *time = now + ADVERTISING_INTERVAL;
        }
        self.uplink.service(&mut self.outbox, now).into_iter().chain(self.next_advertisement).min()
    }

    fn receive(&mut self) -> Option<(&[u8], Offload)> {
        self.outbox.take()
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.uplink.source()
    }
}
