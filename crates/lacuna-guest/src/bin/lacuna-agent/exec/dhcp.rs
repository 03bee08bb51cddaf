//! As much of a DHCP client as one session needs (RFC 2131). It sends no name.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};

const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;

pub const MASK: u8 = 1;
pub const ROUTER: u8 = 3;
pub const NAME_SERVERS: u8 = 6;
pub const MTU: u8 = 26;
const WANTED_ADDRESS: u8 = 50;
pub const LEASE_TIME: u8 = 51;
const KIND: u8 = 53;
const SERVER: u8 = 54;
const WANTED_OPTIONS: u8 = 55;

const OPTIONS: usize = 240;
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Reply(Vec<u8>);

impl Reply {
    pub fn address(&self) -> &[u8] {
        &self.0[16..20]
    }

    pub fn option(&self, wanted: u8) -> Option<&[u8]> {
        let mut rest = &self.0[OPTIONS..];
        loop {
            rest = match *rest {
                [0, ref tail @ ..] => tail,
                [u8::MAX, ..] => return None,
                [code, len, ref tail @ ..] => match tail.split_at_checked(len.into())? {
                    (value, _) if code == wanted => return Some(value),
                    (_, tail) => tail,
                },
                _ => return None,
            };
        }
    }
}

pub struct Client {
    socket: UdpSocket,
    mac: [u8; 6],
}

impl Client {
    pub fn new(interface: &str, mac: [u8; 6]) -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 68))?;
        setsockopt(&socket, sockopt::BindToDevice, &interface.into())?;
        socket.set_broadcast(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket, mac })
    }

    pub fn take_lease(&self) -> Option<Reply> {
        let offer = self.exchange(DISCOVER, &[], OFFER)?;
        let choice =
            [&[WANTED_ADDRESS, 4], offer.address(), &[SERVER, 4], offer.option(SERVER)?].concat();
        self.exchange(REQUEST, &choice, ACK)
    }

    fn exchange(&self, kind: u8, options: &[u8], awaited: u8) -> Option<Reply> {
        const ANSWER_BY_BROADCAST: u8 = 0x80;
        let mut message = vec![0; OPTIONS];
        message[..3].copy_from_slice(&[1, 1, 6]);
        // The MAC address is new in each session, so it makes a good transaction ID.
        message[4..8].copy_from_slice(&self.mac[2..]);
        message[10] = ANSWER_BY_BROADCAST;
        message[28..34].copy_from_slice(&self.mac);
        message[236..].copy_from_slice(&[99, 130, 83, 99]);
        message.extend([KIND, 1, kind, WANTED_OPTIONS, 4, MASK, ROUTER, NAME_SERVERS, MTU]);
        message.extend(options.iter().chain(&[u8::MAX]));
        message.resize(300, 0);
        let _lost = self.socket.send_to(&message, (Ipv4Addr::BROADCAST, 67));
        let since = Instant::now();
        while since.elapsed() < PATIENCE {
            let mut reply = Reply(vec![0; 1500]);
            self.socket.recv(&mut reply.0).ok()?;
            if reply.0[4..8] == message[4..8] && reply.option(KIND) == Some(&[awaited]) {
                return Some(reply);
            }
        }
        None
    }
}
