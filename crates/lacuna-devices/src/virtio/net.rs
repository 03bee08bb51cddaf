//! virtio-net, with checksum and TCP segmentation offloads in both directions, and mergeable receive buffers.

use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use lacuna_net::{GuestOffloads, MAX_FRAME, NetworkBackend, Offload, PartialChecksum};
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_GUEST_TSO4, VIRTIO_NET_F_GUEST_TSO6,
    VIRTIO_NET_F_HOST_TSO4, VIRTIO_NET_F_HOST_TSO6, VIRTIO_NET_F_MAC, VIRTIO_NET_F_MRG_RXBUF,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest, WakeOn};
use crate::state::DeviceModel;

const FEATURES: [u32; 8] = [
    VIRTIO_NET_F_CSUM,
    VIRTIO_NET_F_GUEST_CSUM,
    VIRTIO_NET_F_MAC,
    VIRTIO_NET_F_GUEST_TSO4,
    VIRTIO_NET_F_GUEST_TSO6,
    VIRTIO_NET_F_HOST_TSO4,
    VIRTIO_NET_F_HOST_TSO6,
    VIRTIO_NET_F_MRG_RXBUF,
];
const RECEIVE_QUEUE: usize = 0;

const NEEDS_CHECKSUM: u8 = 1;
const WHOLE: u8 = 0;
const IPV4_SEGMENTS: u8 = 1;
const IPV6_SEGMENTS: u8 = 4;

/// `struct virtio_net_hdr_v1`, which comes before each frame.
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct FrameHeader {
    flags: u8,
    gso_type: u8,
    hdr_len: u16,
    gso_size: u16,
    csum_start: u16,
    csum_offset: u16,
    num_buffers: u16,
}

/// Only the worker calls the back end, so no other thread needs its system calls.
pub struct VirtioNet {
    network: Box<dyn NetworkBackend>,
    mac: [u8; 6],
    /// The guest cannot change a frame here while it is being checked.
    frame: Vec<u8>,
    merges_buffers: bool,
    /// A frame for the guest that needs several buffers. It waits here until there are enough.
    held: Vec<u8>,
    held_offload: Option<Offload>,
    restart: Option<GuestOffloads>,
    /// When the back end is next due, if it has been serviced since the worker woke.
    serviced: Option<Option<Instant>>,
    /// Whether the guest has given room for a frame. Without that, the back end must not wake the worker.
    has_spare_buffer: bool,
}

impl VirtioNet {
    pub fn new(network: Box<dyn NetworkBackend>, mac: [u8; 6]) -> Self {
        let frame = vec![0; MAX_FRAME];
        Self {
            network,
            mac,
            frame,
            merges_buffers: false,
            held: Vec::new(),
            held_offload: None,
            restart: None,
            serviced: None,
            has_spare_buffer: false,
        }
    }

    fn follow_driver(&mut self) {
        if let Some(abilities) = self.restart.take() {
            self.network.restart(abilities);
        }
    }

    fn receive(&mut self, mut request: VirtioRequest) -> RequestOutcome {
        self.serviced.get_or_insert_with(|| self.network.service(Instant::now()));
        let was_held = self.held_offload.take();
        let next =
            was_held.map(|offload| (&self.held[..], offload)).or_else(|| self.network.receive());
        self.has_spare_buffer = next.is_none();
        let Some((frame, offload)) = next else { return RequestOutcome::Later };
        let len = size_of::<FrameHeader>() + frame.len();
        if len <= request.output.len() {
            let header = FrameHeader { num_buffers: request.chains, ..header(frame, offload) };
            return RequestOutcome::Used(
                request.output.write(header.as_bytes()) + request.output.write(frame),
            );
        }
        if !self.merges_buffers || request.chains > 1 {
            return RequestOutcome::Used(0);
        }
        if was_held.is_none() {
            self.held = frame.into();
        }
        self.held_offload = Some(offload);
        RequestOutcome::NeedsRoom(len)
    }

    fn transmit(&mut self, mut request: VirtioRequest) -> ServeResult {
        let offload = offload(&request.input.read_as()?);
        if let Some(frame) = self.frame.get_mut(..request.input.len()) {
            request.input.read(frame)?;
            self.network.transmit(frame, offload, Instant::now());
            self.serviced = None;
        }
        Ok(RequestOutcome::Used(0))
    }
}

fn offload(header: &FrameHeader) -> Offload {
    let checksum = PartialChecksum { start: header.csum_start, offset: header.csum_offset };
    Offload {
        checksum: (header.flags & NEEDS_CHECKSUM != 0).then_some(checksum),
        segment_size: NonZeroU16::new(header.gso_size).filter(|_| header.gso_type != WHOLE),
    }
}

fn header(frame: &[u8], Offload { checksum, segment_size }: Offload) -> FrameHeader {
    const ETHER_TYPE: std::ops::Range<usize> = 12..14;
    let gso_type = match (segment_size, frame.get(ETHER_TYPE)) {
        (None, _) => WHOLE,
        (_, Some([0x08, 0])) => IPV4_SEGMENTS,
        _ => IPV6_SEGMENTS,
    };
    FrameHeader {
        flags: checksum.map_or(0, |_| NEEDS_CHECKSUM),
        gso_type,
        hdr_len: 0,
        gso_size: segment_size.map_or(0, NonZeroU16::get),
        csum_start: checksum.map_or(0, |it| it.start),
        csum_offset: checksum.map_or(0, |it| it.offset),
        num_buffers: 1,
    }
}

impl VirtioDevice for VirtioNet {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            model: DeviceModel { name: "virtio-net", version: 1 },
            thread_name: "network",
            device_id: 1,
            pci_class: 0x02_00_00,
            features: FEATURES.iter().map(|bit| 1 << bit).sum(),
            queues: 2,
            config: Some(Arc::new(self.mac.to_vec())),
        }
    }

    fn start(&mut self, features: u64) {
        let has = |bit: u32| features >> bit & 1 != 0;
        self.merges_buffers = has(VIRTIO_NET_F_MRG_RXBUF);
        self.restart = Some(GuestOffloads {
            checksums: has(VIRTIO_NET_F_GUEST_CSUM),
            ipv4_segments: has(VIRTIO_NET_F_GUEST_TSO4),
            ipv6_segments: has(VIRTIO_NET_F_GUEST_TSO6),
        });
    }

    fn serve(&mut self, queue: usize, request: VirtioRequest) -> ServeResult {
        self.follow_driver();
        if queue == RECEIVE_QUEUE { Ok(self.receive(request)) } else { self.transmit(request) }
    }

    fn source(&self) -> Option<BorrowedFd<'_>> {
        Some(self.network.source())
    }

    fn before_sleep(&mut self) -> WakeOn {
        self.follow_driver();
        let due = self.serviced.take().unwrap_or_else(|| Some(Instant::now()));
        match std::mem::take(&mut self.has_spare_buffer) {
            true => WakeOn::Anything(due),
            false => WakeOn::Driver,
        }
    }

    fn reset(&mut self) {
        self.frame.fill(0);
        self.held.fill(0);
        self.held_offload = None;
        self.restart = Some(GuestOffloads::default());
    }
}
