//! Plays the guest and the warden against an agent service.

use std::fs;
use std::os::fd::AsFd;
use std::thread::{self, JoinHandle};

use lacuna_base::frame;
use lacuna_devices::virtio::VsockPackets;
use lacuna_monitor::agent_service::{AgentService, Pool, Stopper};
use lacuna_protocol::agent_service::{
    AgentConfig, AgentSocket, MemfdPayload, PendingRequest, ServiceRequest, ToWarden,
};
use lacuna_protocol::guest::{
    self, AgentCommand, AgentEvent, EVENTS_PORT, JobSpec, MONITORS_PORT, REQUESTS_PORT,
    ReviewVerdict,
};
use lacuna_protocol::token::{STREAM_PORTS, TokenConfig};
use lacuna_protocol::{Descriptor, Link};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

pub const REQUEST: u32 = 1;
pub const RESPONSE: u32 = 2;
pub const RESET: u32 = 3;
pub const SHUTDOWN: u32 = 4;
pub const DATA: u32 = 5;
pub const CREDIT_REQUEST: u32 = 7;

pub struct Session {
    pub agent_socket: AgentSocket,
    pub packets: VsockPackets,
    stopper: Stopper,
    thread: JoinHandle<()>,
}

impl Session {
    pub fn start() -> Self {
        Self::with(None, Pool::new(|_| unreachable!()).unwrap(), false)
    }

    pub fn with(tokens: Option<TokenConfig>, pool: Pool, is_primary: bool) -> Self {
        let ((agent_socket, theirs), [packets, far]) =
            (Link::pair().unwrap(), VsockPackets::pair().unwrap());
        let agent_config = AgentConfig {
            agent_socket: Descriptor::new(theirs),
            window: None,
            has_terminal: true,
            environment: None,
            network_change: None,
            is_primary,
            tokens,
        };
        let (agent_service, stopper) = AgentService::new(
            agent_config,
            (far, Default::default()),
            pool,
            Box::new(drop),
            agent_socket.as_fd(),
        )
        .unwrap();
        let session = Self {
            agent_socket: AgentSocket(agent_socket),
            packets,
            stopper,
            thread: thread::spawn(|| agent_service.run()),
        };
        session.connect();
        session
    }

    pub fn open(&self, port: u32) {
        self.send(port, REQUEST, &[]);
        self.expect(RESPONSE);
    }

    pub fn connect(&self) {
        self.open(MONITORS_PORT);
        assert!(matches!(self.next_command(), AgentCommand::Hello(None)));
    }

    pub fn send(&self, port: u32, operation: u32, payload: &[u8]) {
        let (ours, len) = (
            match port {
                MONITORS_PORT => EVENTS_PORT,
                _ if STREAM_PORTS.contains(&port) => port,
                _ => REQUESTS_PORT,
            },
            payload.len().try_into().unwrap(),
        );
        let header =
            [3, 0, 2, 0, ours, port, len, operation << 16 | 1, 3, 1 << 20, 0].map(u32::to_le_bytes);
        self.packets.send([header.as_flattened(), payload].concat());
    }

    /// Skips other packets. Returns its port and its payload.
    pub fn expect(&self, operation: u32) -> (u32, Vec<u8>) {
        loop {
            self.packets.clear_notifier();
            while let Some(packet) = self.packets.receive() {
                let word = |index: usize| u32::from_le_bytes(packet.as_chunks().0[index]);
                if word(7) >> 16 == operation {
                    return (word(4), packet[VsockPackets::HEADER..].into());
                }
            }
            let mut notifier = [PollFd::from_borrowed_fd(self.packets.notifier(), PollFlags::IN)];
            let patience = std::time::Duration::from_mins(5).try_into().unwrap();
            // The fuzzer's timer is a signal.
            assert_eq!(retry_on_intr(|| poll(&mut notifier, Some(&patience))), Ok(1));
        }
    }

    /// Returns once the agent service has acted on all that came before.
    pub fn catch_up(&self) {
        const NOBODYS: u32 = 9;
        self.send(NOBODYS, CREDIT_REQUEST, &[]);
        while self.expect(RESET).0 != NOBODYS {}
    }

    pub fn stop(self) -> AgentSocket {
        drop(self.stopper);
        self.thread.join().unwrap();
        self.agent_socket
    }

    pub fn accept(&self) -> (u32, guest::StreamRequest) {
        let (port, _) = self.expect(REQUEST);
        self.send(port, RESPONSE, &[]);
        (port, frame::decode(&self.expect(DATA).1).unwrap())
    }

    pub fn next_command(&self) -> AgentCommand {
        frame::decode(&self.expect(DATA).1).unwrap()
    }

    pub fn offer(&self, size: u64) {
        self.send(
            MONITORS_PORT,
            DATA,
            &frame::encode(&AgentEvent::Offer { name: b"name".into(), size }).unwrap(),
        );
        while !matches!(self.agent_socket.0.receive().unwrap().unwrap(), ToWarden::Ask(_)) {}
    }

    pub fn answer(&self, verdict: ReviewVerdict) {
        let undecided = MemfdPayload::pack(&Vec::new()).unwrap();
        self.agent_socket
            .ask(&ServiceRequest::Answer { verdict, undecided })
            .unwrap()
            .wait()
            .unwrap();
    }

    pub fn run(&self, streams: [Descriptor; 3]) -> PendingRequest {
        self.agent_socket
            .ask(&ServiceRequest::Run {
                task: MemfdPayload::pack(&JobSpec::default()).unwrap(),
                streams,
            })
            .unwrap()
    }
}

pub fn nowhere() -> Descriptor {
    Descriptor::new(fs::File::options().read(true).write(true).open("/dev/null").unwrap())
}
