//! One transfer descriptor, or the three of a control transfer: its buffers, and its events.

use std::ops::Range;

use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};

use super::ring::{Broken, Code, Ring, Trb, kind};
use crate::GuestMemory;

/// So many blocks are enough for 8 MiB in single pages.
const MAX_TRBS: usize = 2048;

const INTERRUPTS_IF_SHORT: u32 = 2;
const CHAINED: u32 = 4;
const INTERRUPTS: u32 = 5;
const IMMEDIATE: u32 = 6;

/// Read once, so that later changes to the ring have no effect.
#[derive(PartialEq, Eq)]
pub struct Task {
    trbs: Vec<(u64, Trb)>,
    /// Its first block, past any link. Linux looks for a failed task from there.
    pub start: Ring,
    /// Where the ring goes on.
    pub after: Ring,
}

fn length(trb: Trb) -> usize {
    let has_data = matches!(trb.kind(), kind::NORMAL | kind::DATA);
    if has_data { trb.status as usize & 0x1_ffff } else { 0 }
}

impl Task {
    /// `None` until the driver has written all of it.
    pub fn fetch(mut ring: Ring, memory: &GuestMemory) -> Result<Option<Self>, Broken> {
        let mut trbs = Vec::new();
        let mut first = None;
        let mut awaits_status = false;
        while trbs.len() < MAX_TRBS {
            let Some((address, trb)) = ring.pop(memory)? else { return Ok(None) };
            let start = *first.get_or_insert(Ring { dequeue: address, ..ring });
            trbs.push((address, trb));
            awaits_status =
                (awaits_status || trb.kind() == kind::SETUP) && trb.kind() != kind::STATUS;
            if !awaits_status && !trb.has(CHAINED) {
                return Ok(Some(Self { trbs, start, after: ring }));
            }
        }
        Err(Broken)
    }

    fn blocks(&self) -> impl Iterator<Item = Trb> {
        self.trbs.iter().map(|(_, trb)| *trb)
    }

    pub fn len(&self) -> usize {
        self.blocks().map(length).sum()
    }

    pub fn setup(&self) -> Option<[u8; 8]> {
        let first = self.blocks().next().filter(|trb| trb.kind() == kind::SETUP);
        first.map(|trb| trb.parameter.to_le_bytes())
    }

    /// Whether nothing of it goes to the device.
    pub fn is_idle(&self) -> bool {
        self.blocks().all(|trb| matches!(trb.kind(), kind::NO_OP | kind::EVENT_DATA))
    }

    pub fn is_valid(&self, is_control: bool, memory: &GuestMemory) -> bool {
        let is_valid = |trb: Trb| match trb.kind() {
            kind::NORMAL | kind::DATA if trb.has(IMMEDIATE) => length(trb) <= 8,
            kind::NORMAL | kind::DATA => {
                length(trb) == 0 || memory.check_range(GuestAddress(trb.parameter), length(trb))
            }
            kind::SETUP | kind::STATUS => is_control,
            kind::EVENT_DATA | kind::NO_OP => true,
            _ => false,
        };
        self.blocks().all(is_valid) && self.setup().is_some() == is_control
    }

    /// The blocks that hold these bytes, each with an offset in its buffer and a range of the bytes.
    fn pieces(&self, bytes: Range<usize>) -> impl Iterator<Item = (Trb, usize, Range<usize>)> {
        let mut end = 0;
        self.blocks().filter_map(move |trb| {
            let start = end;
            end += length(trb);
            let from = start.max(bytes.start);
            let to = end.min(bytes.end);
            (from < to).then(|| (trb, from - start, from - bytes.start..to - bytes.start))
        })
    }

    /// Reads the bytes of a task that [`Task::is_valid`] has accepted.
    pub fn gather(&self, offset: usize, data: &mut [u8], memory: &GuestMemory) {
        for (trb, within, range) in self.pieces(offset..offset + data.len()) {
            let piece = &mut data[range];
            if trb.has(IMMEDIATE) {
                piece.copy_from_slice(&trb.parameter.to_le_bytes()[within..][..piece.len()]);
            } else {
                let _ = memory.read_slice(piece, GuestAddress(trb.parameter + within as u64));
            }
        }
    }

    /// Writes the bytes of a task that [`Task::is_valid`] has accepted.
    pub fn scatter(&self, offset: usize, data: &[u8], memory: &GuestMemory) {
        let pieces = self.pieces(offset..offset + data.len());
        for (trb, within, range) in pieces.filter(|(trb, ..)| !trb.has(IMMEDIATE)) {
            let _ = memory.write_slice(&data[range], GuestAddress(trb.parameter + within as u64));
        }
    }

    /// The events that the driver asked for, once so many bytes have moved. They lack the slot and
    /// the endpoint.
    pub fn events(&self, mut moved: usize, failure: Option<Code>) -> Vec<Trb> {
        const IS_EVENT_DATA: u32 = 1 << 2;
        let event = |parameter, code, count: usize| {
            let event = Trb::event(kind::TRANSFER_EVENT, parameter, code, 0);
            Trb { status: event.status | u32::try_from(count).unwrap_or(0) & 0xff_ffff, ..event }
        };
        let mut events = Vec::new();
        let mut since_event_data = 0;
        let mut is_short = false;
        let mut has_told_short = false;
        for (index, &(address, trb)) in self.trbs.iter().enumerate() {
            let taken = moved.min(length(trb));
            let missing = length(trb) - taken;
            (moved, since_event_data) = (moved - taken, since_event_data + taken);
            let is_status = trb.kind() == kind::STATUS;
            if let Some(code) = failure
                && (missing > 0 || is_status || index + 1 == self.trbs.len())
            {
                events.push(event(address, code, missing));
                break;
            }
            // A status stage is a descriptor of its own.
            is_short = (is_short || missing > 0) && !is_status;
            let code = if is_short { Code::ShortPacket } else { Code::Success };
            let is_wanted = trb.has(INTERRUPTS) || missing > 0 && trb.has(INTERRUPTS_IF_SHORT);
            if trb.kind() == kind::EVENT_DATA {
                let event = event(trb.parameter, code, std::mem::take(&mut since_event_data));
                events.extend(
                    is_wanted.then_some(Trb { control: event.control | IS_EVENT_DATA, ..event }),
                );
            } else if is_wanted && !(is_short && has_told_short) {
                events.push(event(address, code, missing));
                has_told_short = is_short;
            }
        }
        events
    }
}
