//! Splits packets that are too large for a link, and joins those that a guest split.

use std::collections::VecDeque;

use crate::packet::{Fragment, Header, Packet};

/// Past this, the oldest unfinished packet is dropped.
const MAX_UNFINISHED: usize = 16;

/// Shows `send` each piece. A payload that fits is one piece, and no fragment.
pub fn split(header: &Header, payload: &[u8], mtu: usize, mut send: impl FnMut(&Header, &[u8])) {
    if header.len() + payload.len() <= mtu {
        return send(header, payload);
    }
    let piece = |offset, has_more| Header {
        may_fragment: true,
        fragment: Some(Fragment { offset, has_more }),
        ..*header
    };
    let size = (mtu - piece(0, true).len()) / 8 * 8;
    for (offset, part) in (0..).step_by(size).zip(payload.chunks(size)) {
        send(&piece(offset, offset + size < payload.len()), part);
    }
}

/// The guest's link neither loses nor reorders, so only fragments that come in order are joined.
#[derive(Default)]
pub struct Reassembler {
    /// The header of each whole, and its bytes so far.
    unfinished: VecDeque<(Header, Vec<u8>)>,
}

impl Reassembler {
    /// Returns the whole packet, once `piece` finishes one.
    pub fn add(&mut self, piece: &Packet, fragment: Fragment) -> Option<(Header, Vec<u8>)> {
        let name = |it: &Header| (it.source, it.destination, it.protocol, it.id);
        let found = self.unfinished.iter().position(|(it, _)| name(it) == name(&piece.header));
        let earlier = found.and_then(|index| self.unfinished.remove(index));
        let (header, mut bytes) = if fragment.offset == 0 {
            let header = Header { may_fragment: true, fragment: None, ..piece.header };
            (header, vec![0; header.len()])
        } else {
            earlier.filter(|(header, bytes)| header.len() + fragment.offset == bytes.len())?
        };
        if fragment.offset + piece.payload().len() > header.max_payload() {
            return None;
        }
        bytes.extend_from_slice(piece.payload());
        if !fragment.has_more {
            header.write(&mut bytes);
            return Some((header, bytes));
        }
        self.unfinished.truncate(MAX_UNFINISHED - 1);
        self.unfinished.push_front((header, bytes));
        None
    }
}
