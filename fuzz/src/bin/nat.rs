//! The gateway and NAT, with a server at the host's end.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use arbitrary::Arbitrary;
use lacuna_fuzz::Payload;
use lacuna_fuzz::frames::{Body, ECHO, Far, Packet, Sending, TCP, collect};
use lacuna_net::NetworkBackend;
use lacuna_net::nat::{self, NatPolicy};

const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

#[derive(Arbitrary, Debug)]
enum Step {
    Guest(Sending),
    /// Its numbers are off by this much from those that the server expects.
    Segment {
        errors: Option<[i16; 2]>,
        options: u8,
        flags: Option<u8>,
        window: u16,
        rest: Payload,
    },
    ServerWrites(u16),
    ServerReads,
    ServerEnds {
        both_ways: bool,
    },
    ServerEchoes,
    Wait(u16),
}

struct Guest {
    nat: Box<dyn NetworkBackend>,
    now: Instant,
    /// For its next segment.
    numbers: [u32; 2],
}

impl Guest {
    fn send(&mut self, errors: [i16; 2], options: u8, flags: u8, window: u16, rest: Payload) {
        let numbers = [0, 1].map(|at| self.numbers[at].wrapping_add_signed(errors[at].into()));
        let body = Body::Tcp { numbers, options, flags, window, rest };
        let packet = Packet::plain(Far::Gateway { is_ipv6: false }, body);
        Sending::Packet(packet, None).apply(&mut *self.nat, self.now);
    }

    fn listen(&mut self) {
        collect(&mut *self.nat, self.now, |frame| {
            if let [0x45, _, _, _, _, _, _, _, _, TCP, ..] = frame[14..] {
                let [theirs, ours] =
                    [38, 42].map(|at| u32::from_be_bytes(*frame[at..].first_chunk().unwrap()));
                let data = frame.len() - 34 - 4 * usize::from(frame[46] >> 4);
                let syn_and_fin = (frame[47] & 3).count_ones();
                self.numbers =
                    [ours, theirs.wrapping_add(u32::try_from(data).unwrap() + syn_and_fin)];
            }
        });
    }
}

libfuzzer_sys::fuzz_target!(init: lacuna_fuzz::leave_the_network(), |steps: Vec<Step>| {
    let address = (Ipv4Addr::LOCALHOST, ECHO.into());
    let (listener, echo) = (TcpListener::bind(address).unwrap(), UdpSocket::bind(address).unwrap());
    let mut reach = NatPolicy::default();
    reach.ranges.named = ["127.0.0.1/32", "::1/128"].map(|it| it.parse().unwrap()).into();
    reach.host_networks.write().name_servers.push(IpAddr::from(address.0).into());
    let mut guest = Guest { nat: nat::start(reach, Vec::new()).unwrap(), now: Instant::now(), numbers: [0; 2] };

    guest.send([0; 2], 0, SYN, 1000, Payload(Vec::new()));
    let mut stream = listener.accept().unwrap().0;
    stream.set_nonblocking(true).and_then(|()| echo.set_nonblocking(true)).unwrap();
    // Without this, sockets that linger would use up the ports.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    while guest.numbers[0] != 1 {
        guest.listen();
    }

    let mut room = vec![0; 1 << 16];
    for step in steps {
        match step {
            Step::Guest(sending) => sending.apply(&mut *guest.nat, guest.now),
            Step::Segment { errors, options, flags, window, rest } => {
                guest.send(errors.unwrap_or_default(), options, flags.unwrap_or(ACK), window, rest);
            }
            Step::ServerWrites(len) => _ = stream.write(&room[..len.into()]),
            Step::ServerReads => _ = stream.read(&mut room),
            Step::ServerEnds { both_ways } => {
                _ = stream.shutdown(if both_ways { Shutdown::Both } else { Shutdown::Write });
            }
            Step::ServerEchoes => {
                _ = echo.recv_from(&mut room).map(|(len, peer)| echo.send_to(&room[..len], peer));
            }
            Step::Wait(time) => guest.now += 16 * Duration::from_millis(time.into()),
        }
        guest.listen();
    }
});
