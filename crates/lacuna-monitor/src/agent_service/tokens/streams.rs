//! Takes requests off the tokens' streams, and puts replies on them.

use std::collections::BTreeMap;
use std::io;

use lacuna_base::frame;
use lacuna_protocol::token::{MAX_TOKEN_FRAME, TokenReply, TokenRequest};

use crate::agent_service::vsock::{Sockets, VsockSocket};

/// Where a reply goes.
#[derive(Clone, Copy)]
pub struct Caller {
    port: u32,
    serial: u64,
}

#[derive(Default)]
struct TokenStream {
    serial: u64,
    bytes: Vec<u8>,
    /// It stays set if the guest opens the stream anew, so that this gets it no more room in a queue.
    awaits_reply: bool,
}

#[derive(Default)]
pub struct TokenStreams {
    all: BTreeMap<u32, TokenStream>,
    /// A reply has found its stream gone, and a later stream's request may have waited for it.
    pub may_have_held_back: bool,
}

impl TokenStream {
    /// `None` until a whole request has come and its turn has too.
    fn next_request(&mut self, socket: &mut VsockSocket) -> Option<io::Result<TokenRequest>> {
        socket.is_open().then_some(())?;
        if std::mem::replace(&mut self.serial, socket.serial) != socket.serial {
            self.bytes = Vec::new();
        }
        (!self.awaits_reply && socket.has_sent_all()).then_some(())?;
        // A request can be longer than the socket's window, so it is collected here.
        while let Ok(missing @ 1..) = frame::missing(&self.bytes, MAX_TOKEN_FRAME) {
            let count @ 1.. = missing.min(socket.incoming.len()) else { return None };
            self.bytes.extend(socket.incoming.drain(..count));
        }
        Some(frame::receive(&*std::mem::take(&mut self.bytes), MAX_TOKEN_FRAME))
    }
}

impl Caller {
    fn socket(self, sockets: &mut Sockets) -> Option<&mut VsockSocket> {
        sockets.get(self.port).filter(|it| it.serial == self.serial && it.is_open())
    }

    pub fn is_there(self, sockets: &mut Sockets) -> bool {
        self.socket(sockets).is_some()
    }
}

impl TokenStreams {
    /// Returns the new requests, each of which must get one reply.
    pub fn receive(&mut self, sockets: &mut Sockets) -> Vec<(Caller, TokenRequest)> {
        let (mut requests, mut malformed) = (Vec::new(), Vec::new());
        for (port, socket) in sockets.streams() {
            let stream = self.all.entry(port).or_default();
            match stream.next_request(socket) {
                Some(Ok(request)) => {
                    stream.awaits_reply = true;
                    requests.push((Caller { port, serial: socket.serial }, request));
                }
                Some(Err(_)) => malformed.push(port),
                None => {}
            }
        }
        malformed.into_iter().for_each(|port| sockets.close(port));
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
