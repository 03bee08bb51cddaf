//! Gathers a frame from its descriptors, and describes the work that the driver has left to the card.

use std::num::NonZeroU16;

use lacuna_net::{MAX_FRAME, Offload, PartialChecksum};
use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use super::ring::Ring;
use crate::GuestMemory;

// A descriptor's command byte.
const END_OF_PACKET: u8 = 1 << 0;
const CONTEXT_IS_IPV4: u8 = 1 << 1;
const LEGACY_CHECKSUM: u8 = 1 << 2;
const SEGMENTATION: u8 = 1 << 2;
const REPORT_STATUS: u8 = 1 << 3;
const EXTENDED: u8 = 1 << 5;
const VLAN: u8 = 1 << 6;
// A data descriptor's options.
const IP_CHECKSUM: u8 = 1 << 0;
const TRANSPORT_CHECKSUM: u8 = 1 << 1;
/// Far more than any driver uses for one frame.
const MAX_DESCRIPTORS: usize = 512;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Descriptor([u8; 16]);

/// The last context descriptors.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Contexts {
    checksum: Descriptor,
    segmentation: Descriptor,
}

impl Descriptor {
    fn word(self, offset: usize) -> u16 {
        u16::from_le_bytes([self.0[offset], self.0[offset + 1]])
    }

    fn has(self, command: u8) -> bool {
        self.0[11] & command != 0
    }

    fn is_context(self) -> bool {
        self.has(EXTENDED) && self.0[10] >> 4 == 0
    }

    fn buffer(self) -> (GuestAddress, usize) {
        let address = self.0.first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
        let high = if self.has(EXTENDED) { self.0[10] & 0xf } else { 0 };
        (GuestAddress(address), usize::from(high) << 16 | usize::from(self.word(8)))
    }

    /// The checksum whose start and place are these two bytes of it.
    fn checksum(self, start: usize, place: usize) -> Option<PartialChecksum> {
        let offset = self.0[place].checked_sub(self.0[start])?;
        Some(PartialChecksum { start: self.0[start].into(), offset: offset.into() })
    }
}

/// The descriptors of one frame, each with its address. They are read once.
pub struct Packet(Vec<(u64, Descriptor)>);

impl Packet {
    /// `None` until the driver has given all of it.
    pub fn fetch(ring: &mut Ring, memory: &GuestMemory) -> Option<Self> {
        let (mut ahead, mut descriptors) = (*ring, Vec::new());
        loop {
            let address = ahead.pop()?;
            let descriptor = Descriptor(memory.read_obj(GuestAddress(address)).ok()?);
            descriptors.push((address, descriptor));
            let is_last = match descriptor.is_context() {
                true => descriptors.len() == 1,
                false => descriptor.has(END_OF_PACKET),
            };
            if is_last || descriptors.len() == MAX_DESCRIPTORS {
                *ring = ahead;
                return Some(Self(descriptors));
            }
        }
    }

    /// Fills `frame`, unless the packet has no data, too much, or some outside RAM.
    pub fn gather(
        &self,
        contexts: &mut Contexts,
        frame: &mut Vec<u8>,
        memory: &GuestMemory,
    ) -> Option<Offload> {
        let mut ends = None;
        frame.clear();
        for &(_, descriptor) in &self.0 {
            match descriptor.is_context() {
                true if descriptor.has(SEGMENTATION) => contexts.segmentation = descriptor,
                true => contexts.checksum = descriptor,
                false => {
                    let ((address, len), start) = (descriptor.buffer(), frame.len());
                    frame.resize(Some(start + len).filter(|it| *it <= MAX_FRAME)?, 0);
                    memory
                        .read_slice(&mut frame[start..], address)
                        .ok()
                        .or((len == 0).then_some(()))?;
                    ends = Some((ends.map_or(descriptor, |(first, _)| first), descriptor));
                }
            }
        }
        let (first, last) = ends?;
        let mut offload = match first.has(EXTENDED) {
            true => finish_headers(first, *contexts, frame)?,
            false => Offload {
                checksum: last.checksum(13, 10).filter(|_| last.has(LEGACY_CHECKSUM)),
                segment_size: None,
            },
        };
        if last.has(VLAN) && frame.len() >= 12 {
            frame.splice(12..12, [[0x81, 0], last.word(14).to_be_bytes()].concat());
            offload.checksum.iter_mut().for_each(|it| it.start += 4);
        }
        Some(offload)
    }

    /// Gives its descriptors back.
    pub fn complete(self, memory: &GuestMemory) {
        const DONE: u8 = 1;
        for (address, _) in self.0.iter().filter(|it| it.1.has(REPORT_STATUS)) {
            let _ = memory.write_obj(DONE, GuestAddress(address + 12));
        }
    }
}

fn finish_headers(first: Descriptor, contexts: Contexts, frame: &mut [u8]) -> Option<Offload> {
    const IPV6_HEADER: usize = 40;
    let is_segmented = first.has(SEGMENTATION);
    let context = if is_segmented { contexts.segmentation } else { contexts.checksum };
    let options = first.0[13];
    if is_segmented {
        // The driver leaves the length out, since each segment has its own.
        let packet = frame.get_mut(context.0[0].into()..)?;
        let (field, excluded) =
            if context.has(CONTEXT_IS_IPV4) { (2, 0) } else { (4, IPV6_HEADER) };
        let len = u16::try_from(packet.len().checked_sub(excluded)?).ok()?;
        packet.get_mut(field..field + 2)?.copy_from_slice(&len.to_be_bytes());
    }
    if options & IP_CHECKSUM != 0 {
        let end =
            Some(usize::from(context.word(2)) + 1).filter(|end| *end > 1).unwrap_or(frame.len());
        context.checksum(0, 1)?.complete(frame.get_mut(..end)?)?;
    }
    Some(Offload {
        checksum: context.checksum(4, 5).filter(|_| options & TRANSPORT_CHECKSUM != 0),
        segment_size: NonZeroU16::new(context.word(14)).filter(|_| is_segmented),
    })
}
