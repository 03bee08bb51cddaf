//! The interrupter, and its event ring of one segment.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use super::ring::{TRB_SIZE, Trb};
use crate::GuestMemory;

const SIZES: std::ops::RangeInclusive<u64> = 16..=4096;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Events {
    pub is_pending: bool,
    pub is_enabled: bool,
    /// From an interrupt until the driver has read the ring.
    pub is_handler_busy: bool,
    pub moderation: u32,
    pub table_size: u32,
    pub table: u64,
    pub dequeue: u64,
    segment: Option<Segment>,
    /// What the ring had no room for. No more work starts while any waits.
    backlog: VecDeque<Trb>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Segment {
    start: u64,
    size: u64,
    index: u64,
    cycle: bool,
}

impl Segment {
    fn address(&self, ahead: u64) -> u64 {
        self.start.wrapping_add((self.index + ahead) % self.size * TRB_SIZE)
    }
}

impl Events {
    pub fn load_table(&mut self, memory: &GuestMemory) {
        let entry = memory.read_obj::<[u64; 2]>(GuestAddress(self.table)).ok();
        self.segment = entry
            .map(|[start, size]| Segment {
                start: start & !0x3f,
                size: size & 0xffff,
                index: 0,
                cycle: true,
            })
            .filter(|segment| self.table_size != 0 && SIZES.contains(&segment.size));
    }

    /// Whether [`Events::load_table`] could have made its segment.
    pub fn is_valid(&self) -> bool {
        self.segment.as_ref().is_none_or(|it| SIZES.contains(&it.size) && it.index < it.size)
    }

    pub fn has_room(&self) -> bool {
        self.backlog.is_empty()
    }

    pub fn post(&mut self, event: Trb, memory: &GuestMemory) {
        self.backlog.push_back(event);
        self.flush(memory);
    }

    pub fn flush(&mut self, memory: &GuestMemory) {
        let Some(segment) = &mut self.segment else { return };
        while segment.address(1) != self.dequeue
            && let Some(event) = self.backlog.pop_front()
        {
            let at = |offset| GuestAddress(segment.address(0).wrapping_add(offset));
            // A ring outside RAM loses its events. The cycle bit goes last.
            let _ = memory.write_obj(event.parameter, at(0));
            let _ = memory.write_obj(event.status, at(8));
            let _ =
                memory.store(event.control | u32::from(segment.cycle), at(12), Ordering::Release);
            segment.index = (segment.index + 1) % segment.size;
            segment.cycle ^= segment.index == 0;
        }
    }

    /// Returns whether there is a new cause for an interrupt.
    pub fn notice_unread(&mut self) -> bool {
        let has_unread = self.segment.as_ref().is_some_and(|it| it.address(0) != self.dequeue);
        let is_new = has_unread && !self.is_handler_busy;
        self.is_handler_busy |= is_new;
        self.is_pending |= is_new;
        is_new
    }
}
