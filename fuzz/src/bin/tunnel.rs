//! The WireGuard tunnel, between a hostile guest and a hostile peer.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::Instant;

use arbitrary::Arbitrary;
use base64::prelude::{BASE64_STANDARD, Engine};
use boringtun::noise::{Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use lacuna_fuzz::Payload;
use lacuna_fuzz::frames::{Body, Far, Packet, Sending, collect};
use lacuna_net::tunnel::{self, Endpoints, TunnelConfig};

const KEYS: [[u8; 32]; 2] = [[1; 32], [2; 32]];
const INSIDE: (Ipv4Addr, Ipv6Addr) =
    (Ipv4Addr::new(10, 64, 0, 2), Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 2));

#[derive(Arbitrary, Debug)]
enum Step {
    Guest(Sending),
    Peer(Packet),
    Datagram(Payload),
}

fn socket() -> UdpSocket {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

libfuzzer_sys::fuzz_target!(init: lacuna_fuzz::leave_the_network(), |steps: Vec<Step>| {
    let [ours, theirs] = KEYS.map(|key| PublicKey::from(&StaticSecret::from(key)));
    let [private, public] = [KEYS[0], theirs.to_bytes()].map(|key| BASE64_STANDARD.encode(key));
    let (near, far) = (socket(), socket());
    far.connect(near.local_addr().unwrap()).unwrap();
    let (endpoint, (ipv4, ipv6)) = (far.local_addr().unwrap(), INSIDE);
    let file = format!(
        "[Interface]\nPrivateKey={private}\nAddress={ipv4},{ipv6}\nDNS=192.0.2.1\nMTU=1300
        [Peer]\nPublicKey={public}\nAllowedIPs=0.0.0.0/0,::/0\nEndpoint={endpoint}"
    );
    let mut tunnel = tunnel::start(&TunnelConfig::parse(file.as_bytes()).unwrap(), near, Endpoints::fixed(vec![endpoint])).unwrap();
    let mut peer = Tunn::new(KEYS[1].into(), ours, None, None, 1, None);
    let [mut input, mut output] = [(); 2].map(|()| vec![0; 1 << 17]);
    let send = |result: TunnResult| {
        if let TunnResult::WriteToNetwork(datagram) = result {
            let _too_long = far.send(datagram);
        }
    };
    // The first starts the handshake, and the second goes through.
    let hello = || {
        let packet = Packet::plain(Far::Server { is_ipv6: true }, Body::Any(0, Payload(Vec::new())));
        Step::Guest(Sending::Packet(packet, None))
    };
    for step in [hello(), hello()].into_iter().chain(steps) {
        match step {
            Step::Guest(sending) => sending.apply(&mut *tunnel, Instant::now()),
            Step::Peer(packet) => send(peer.encapsulate(&packet.bytes(Some(INSIDE)), &mut output)),
            Step::Datagram(mut bytes) => send(TunnResult::WriteToNetwork(&mut bytes.0)),
        }
        collect(&mut *tunnel, Instant::now(), |_| {});
        while let Ok(len) = far.recv(&mut input) {
            send(peer.decapsulate(None, &input[..len], &mut output));
        }
    }
    assert!(peer.time_since_last_handshake().is_some());
});
