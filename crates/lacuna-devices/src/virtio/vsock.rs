//! virtio-vsock, with one stream from the guest's agent. Any other connection is refused.

use std::collections::VecDeque;
use std::sync::Arc;

use lacuna_protocol::agent::{AGENTS_PORT, HOST_CID, PORT};
use serde::{Deserialize, Serialize};

use super::{Description, Device, DeviceState, Malformed, Outcome, Request};

const GUEST_CID: u32 = 3;
const RECEIVE_QUEUE: usize = 0;
const TRANSMIT_QUEUE: usize = 1;
/// What the guest may send before it hears that it was read.
const WINDOW: u32 = 4096;
/// A guest that gives no buffers loses the oldest.
const MAX_REPLIES: usize = 256;

const STREAM: u32 = 1;
const REQUEST: u32 = 1;
const RESPONSE: u32 = 2;
const RESET: u32 = 3;
const DATA: u32 = 5;
const CREDIT_UPDATE: u32 = 6;
const CREDIT_REQUEST: u32 = 7;

/// Takes the agent's bytes, on the device's thread.
pub type OnAgent = Box<dyn Fn(&[u8]) + Send>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Connection {
    is_open: bool,
    received: u32,
    /// Headers.
    replies: VecDeque<[u32; 11]>,
}

pub struct Vsock {
    on_agent: OnAgent,
    connection: Connection,
    has_new_reply: bool,
}

impl Vsock {
    pub fn new(on_agent: OnAgent) -> Self {
        Self { on_agent, connection: Connection::default(), has_new_reply: false }
    }

    fn reply(&mut self, from: u32, to: u32, operation: u32) {
        let Connection { replies, received, .. } = &mut self.connection;
        if replies.len() == MAX_REPLIES {
            replies.pop_front();
        }
        let kind = operation << 16 | STREAM;
        replies.push_back([HOST_CID, 0, GUEST_CID, 0, from, to, 0, kind, 0, WINDOW, *received]);
        self.has_new_reply = true;
    }

    fn transmit(&mut self, mut request: Request) -> Result<(), Malformed> {
        let [_, _, cid, _, peer, port, len, kind, ..] = request.input.read_words::<11>()?;
        let is_for_us = (cid, port, peer, kind & 0xffff) == (HOST_CID, PORT, AGENTS_PORT, STREAM);
        let is_connected = is_for_us && self.connection.is_open;
        let answer = match kind >> 16 {
            REQUEST if is_for_us => {
                (self.connection.is_open, self.connection.received) = (true, 0);
                Some(RESPONSE)
            }
            DATA if is_connected && len <= WINDOW => {
                let mut bytes = vec![0; len as usize];
                request.input.read(&mut bytes)?;
                (self.on_agent)(&bytes);
                self.connection.received = self.connection.received.wrapping_add(len);
                Some(CREDIT_UPDATE)
            }
            CREDIT_REQUEST if is_connected => Some(CREDIT_UPDATE),
            CREDIT_UPDATE if is_connected => None,
            other => {
                self.connection.is_open &= !is_connected;
                (other != RESET).then_some(RESET)
            }
        };
        answer.into_iter().for_each(|operation| self.reply(port, peer, operation));
        Ok(())
    }
}

impl Device for Vsock {
    fn describe(&self) -> Description {
        Description {
            name: "vsock",
            kind: 19,
            pci_class: 0x07_80_00,
            features: 0,
            queues: 3,
            config: Some(Arc::new(u64::from(GUEST_CID).to_le_bytes().to_vec())),
        }
    }

    fn serve(&mut self, queue: usize, mut request: Request) -> Result<Outcome, Malformed> {
        match queue {
            TRANSMIT_QUEUE => self.transmit(request).map(|()| Outcome::Used(0)),
            RECEIVE_QUEUE => Ok(self.connection.replies.pop_front().map_or(Outcome::Later, |it| {
                Outcome::Used(request.output.write(it.map(u32::to_le_bytes).as_flattened()))
            })),
            _ => Ok(Outcome::Later),
        }
    }

    fn tick(&mut self) -> bool {
        std::mem::take(&mut self.has_new_reply)
    }

    fn reset(&mut self) {
        self.connection = Connection::default();
    }

    fn save(&self) -> Option<DeviceState> {
        Some(DeviceState::Vsock(self.connection.clone()))
    }

    fn restore(&mut self, state: DeviceState) {
        if let DeviceState::Vsock(connection) = state {
            self.connection = connection;
        }
    }
}
