#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::sync::mpsc::{Receiver, channel};

use lacuna_devices::Parts;
use lacuna_devices::driver::{FREE, Guest, Virtio};
use lacuna_devices::layout::VSOCK_SLOT;
use lacuna_protocol::agent::{AGENTS_PORT, PORT};

const REQUEST: u32 = 1;
const RESPONSE: u32 = 2;
const RESET: u32 = 3;
const DATA: u32 = 5;
const CREDIT_UPDATE: u32 = 6;

struct Agent {
    guest: Guest,
    queues: [Virtio; 2],
    heard: Receiver<Vec<u8>>,
}

impl Agent {
    fn new() -> Self {
        let (hear, heard) = channel();
        let agent = Some(Box::new(move |bytes: &[u8]| hear.send(bytes.to_vec()).unwrap()) as _);
        let guest = Guest::new(Parts { agent, ..Parts::default() });
        Self { queues: Virtio::start_all(&guest, VSOCK_SLOT, [0, 1]), guest, heard }
    }

    /// Returns the answer's operation, and how many bytes it says were read.
    fn send(&mut self, port: u32, operation: u32, payload: &[u32]) -> (u32, u32) {
        let len = 4 * u32::try_from(payload.len()).unwrap();
        let header = [3, 0, 2, 0, AGENTS_PORT, port, len, operation << 16 | 1, 0, 0, 0];
        self.queues[1].command::<0>(&self.guest, &[&header[..], payload].concat()).unwrap();
        assert_eq!(self.queues[0].call(&self.guest, &[(FREE, 100, true)]), Some(44));
        let word = |index: u64| u32::from_le_bytes(self.guest.get(FREE + 4 * index));
        assert_eq!([word(4), word(5)], [port, AGENTS_PORT]);
        (word(7) >> 16, word(10))
    }
}

#[test]
fn the_agents_bytes_arrive_and_earn_it_credit() {
    let mut agent = Agent::new();
    assert_eq!(agent.send(PORT, REQUEST, &[]), (RESPONSE, 0));
    assert_eq!(agent.send(PORT, DATA, &[u32::from_le_bytes(*b"wwwr")]), (CREDIT_UPDATE, 4));
    assert_eq!(agent.heard.try_recv().unwrap(), b"wwwr");
}

#[test]
fn another_port_and_data_without_a_connection_are_refused() {
    let mut agent = Agent::new();
    assert_eq!([agent.send(22, REQUEST, &[]).0, agent.send(PORT, DATA, &[1]).0], [RESET; 2]);
    assert!(agent.heard.try_recv().is_err());
}
