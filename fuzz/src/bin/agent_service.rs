//! The agent's and the tokens' streams. The agent service must go on answering, and stop when it is told to.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../crates/lacuna-monitor/tests/agent_service/session.rs"]
mod session;

use std::thread;

use arbitrary::Arbitrary;
use lacuna_base::frame;
use lacuna_fuzz::{Payload, file};
use lacuna_monitor::agent_service::Pool;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{MemfdPayload, ServiceRequest};
use lacuna_protocol::guest::MONITORS_PORT;
use lacuna_protocol::token::{
    self, KeyOperation, PublicKey, STREAM_PORTS, Scheme, Token, TokenConfig, TokenReply,
};

use self::session::{DATA, Session, nowhere};

#[derive(Arbitrary, Debug)]
enum Step {
    Raw([u32; 11], Payload),
    Packet {
        stream: u8,
        operation: u8,
        payload: Payload,
    },
    /// It follows its own length. Small bytes make tags and lengths that postcard takes.
    Message {
        stream: u8,
        bits: u8,
        body: [u8; 16],
    },
    Sign {
        stream: u8,
        input: Payload,
    },
}

libfuzzer_sys::fuzz_target!(|input: (bool, bool, Vec<Step>)| {
    let (is_primary, asks_first, steps) = input;
    let pool = Pool::new(|_| TokenReply::Output(vec![0; 64])).unwrap();
    let worker = thread::spawn(pool.worker());
    let list = vec![Token { name: "key".into(), key: PublicKey::Ed25519(vec![0; 32]) }];
    let list = MemfdPayload::pack(&list).unwrap();
    let tokens = TokenConfig {
        list,
        certificates: Vec::new(),
        threads: 1,
        asks_first,
        notice_output: Some(nowhere()),
    };
    let session = Session::with(Some(tokens), pool, is_primary);
    let mut ports = vec![MONITORS_PORT, STREAM_PORTS.start, STREAM_PORTS.start + 1];
    ports[1..].iter().for_each(|lane| session.open(*lane));
    let _job = session.run([(); 3].map(|()| nowhere()));
    ports.push(session.accept().0);
    let some_file = || Descriptor::new(file(b"text"));
    let requests = [
        ServiceRequest::Import { name: "name".into(), file: some_file(), is_program: true },
        ServiceRequest::Copy(some_file()),
    ];
    let _clients = requests.map(|request| {
        let client = session.agent_socket.ask(&request).unwrap();
        ports.push(session.accept().0);
        client
    });
    let port = |stream: u8| ports[usize::from(stream) % ports.len()];
    for step in steps {
        match step {
            Step::Raw(header, Payload(payload)) => {
                session
                    .packets
                    .send([header.map(u32::to_le_bytes).as_flattened(), &payload].concat());
            }
            Step::Packet { stream, operation, payload: Payload(payload) } => {
                session.send(port(stream), (operation % 8).into(), &payload);
            }
            Step::Message { stream, bits, body } => {
                let body = body.map(|byte| byte >> (7 - bits % 8));
                session.send(port(stream), DATA, &[&16_u32.to_le_bytes()[..], &body].concat());
            }
            Step::Sign { stream, input: Payload(input) } => {
                let request = token::TokenRequest::Use(KeyOperation {
                    token: 0,
                    scheme: Scheme::Eddsa,
                    input,
                });
                session.send(port(stream), DATA, &frame::encode(&request).unwrap());
            }
        }
    }
    session.catch_up();
    session.stop();
    worker.join().unwrap();
});
