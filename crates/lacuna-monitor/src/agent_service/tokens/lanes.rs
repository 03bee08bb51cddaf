//! Takes requests off the tokens' streams, and puts replies on them.

use std::collections::BTreeMap;

use lacuna_base::frame;
use lacuna_protocol::token::{MAX_MESSAGE, TokenReply, TokenRequest};

use crate::agent_service::vsock::{Socket, Sockets};

const LENGTH: usize = 4;
const LONGEST_REQUEST: usize = MAX_MESSAGE + 64;

/// Where a reply goes.
#[derive(Clone, Copy)]
pub struct Caller {
    port: u32,
    serial: u64,
}

#[derive(Default)]
struct Lane {
    serial: u64,
    bytes: Vec<u8>,
    /// It outlasts the stream, so that opening that anew gets the guest no more room in a queue.
    awaits_reply: bool,
}

#[derive(Default)]
pub struct Lanes {
    all: BTreeMap<u32, Lane>,
    /// A reply has found its stream gone, and a later stream's request may have waited for it.
    pub may_have_held_back: bool,
}

impl Lane {
    /// Returns whether it has that many bytes.
    fn fill(&mut self, socket: &mut Socket, len: usize) -> bool {
        let count = len.saturating_sub(self.bytes.len()).min(socket.incoming.len());
        self.bytes.extend(socket.incoming.drain(..count));
        self.bytes.len() >= len
    }

    /// `Some(None)` is for what makes no sense.
    fn next_request(&mut self, socket: &mut Socket) -> Option<Option<TokenRequest>> {
        socket.is_open().then_some(())?;
        if std::mem::replace(&mut self.serial, socket.serial) != socket.serial {
            self.bytes = Vec::new();
        }
        (!self.awaits_reply && socket.has_sent_all() && self.fill(socket, LENGTH)).then_some(())?;
        match frame::body_len(&self.bytes)? {
            len @ ..=LONGEST_REQUEST => self
                .fill(socket, LENGTH + len)
                .then(|| frame::receive(&*std::mem::take(&mut self.bytes)).ok()),
            _ => Some(None),
        }
    }
}

impl Caller {
    fn socket(self, sockets: &mut Sockets) -> Option<&mut Socket> {
        sockets.get(self.port).filter(|it| it.serial == self.serial && it.is_open())
    }

    pub fn is_there(self, sockets: &mut Sockets) -> bool {
        self.socket(sockets).is_some()
    }
}

impl Lanes {
    /// Each needs one reply.
    pub fn receive(&mut self, sockets: &mut Sockets) -> Vec<(Caller, TokenRequest)> {
        let (mut requests, mut senseless) = (Vec::new(), Vec::new());
        for (port, socket) in sockets.lanes() {
            let lane = self.all.entry(port).or_default();
            match lane.next_request(socket) {
                Some(Some(request)) => {
                    lane.awaits_reply = true;
                    requests.push((Caller { port, serial: socket.serial }, request));
                }
                Some(None) => senseless.push(port),
                None => {}
            }
        }
        senseless.into_iter().for_each(|port| sockets.close(port));
        requests
    }

    pub fn reply(&mut self, caller: Caller, reply: &TokenReply, sockets: &mut Sockets) {
        self.all.entry(caller.port).or_default().awaits_reply = false;
        match caller.socket(sockets) {
            Some(socket) => socket.write(&frame::encode(reply).unwrap_or_default()),
            None => self.may_have_held_back = true,
        }
    }
}
