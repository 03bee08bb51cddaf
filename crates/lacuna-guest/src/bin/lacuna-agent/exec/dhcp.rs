//! As much of a DHCP client as one session needs (RFC 2131). It sends no name.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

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

/// Old servers drop a shorter message.
const REQUEST_LEN: usize = 300;
const PATIENCE: Duration = Duration::from_secs(2);

/// Its fields have the RFC's names, and it is as long as an Ethernet frame's payload.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DhcpMessage {
    op_htype_hlen_hops: [u8; 4],
    xid: [u8; 4],
    _secs: [u8; 2],
    flags: [u8; 2],
    _ciaddr: [u8; 4],
    /// The address that the server gives.
    pub yiaddr: [u8; 4],
    _siaddr_giaddr: [u8; 8],
    chaddr: [u8; 6],
    _rest_of_chaddr_sname_file: [u8; 202],
    magic_cookie: [u8; 4],
    options: [u8; 1260],
}

impl DhcpMessage {
    fn request(mac: [u8; 6], kind: u8, options: &[u8]) -> Self {
        const ANSWER_BY_BROADCAST: [u8; 2] = [0x80, 0];
        // The MAC address is new in each session, so it makes a good transaction ID.
        let [_, _, xid @ ..] = mac;
        let mut request = Self {
            op_htype_hlen_hops: [1, 1, 6, 0],
            xid,
            flags: ANSWER_BY_BROADCAST,
            chaddr: mac,
            magic_cookie: [99, 130, 83, 99],
            ..Self::new_zeroed()
        };
        let first = [KIND, 1, kind, WANTED_OPTIONS, 4, MASK, ROUTER, NAME_SERVERS, MTU];
        let options = [&first, options, &[u8::MAX]].concat();
        request.options[..options.len()].copy_from_slice(&options);
        request
    }

    pub fn option(&self, wanted: u8) -> Option<&[u8]> {
        let mut rest = &self.options[..];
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

pub struct DhcpClient {
    socket: UdpSocket,
    mac: [u8; 6],
}

impl DhcpClient {
    pub fn new(interface: &str, mac: [u8; 6]) -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 68))?;
        setsockopt(&socket, sockopt::BindToDevice, &interface.into())?;
        socket.set_broadcast(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket, mac })
    }

    pub fn take_lease(&self) -> Option<DhcpMessage> {
        let offer = self.exchange(DISCOVER, &[], OFFER)?;
        let choice =
            [&[WANTED_ADDRESS, 4], &offer.yiaddr[..], &[SERVER, 4], offer.option(SERVER)?].concat();
        self.exchange(REQUEST, &choice, ACK)
    }

    fn exchange(&self, kind: u8, options: &[u8], awaited: u8) -> Option<DhcpMessage> {
        let request = DhcpMessage::request(self.mac, kind, options);
        let _lost =
            self.socket.send_to(&request.as_bytes()[..REQUEST_LEN], (Ipv4Addr::BROADCAST, 67));
        let since = Instant::now();
        while since.elapsed() < PATIENCE {
            let mut reply = DhcpMessage::new_zeroed();
            self.socket.recv(reply.as_mut_bytes()).ok()?;
            if reply.xid == request.xid && reply.option(KIND) == Some(&[awaited]) {
                return Some(reply);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_its_fields_where_the_rfc_puts_them() {
        let mut expected = [0; 1500];
        expected[..12].copy_from_slice(&[1, 1, 6, 0, 4, 5, 6, 7, 0, 0, 0x80, 0]);
        expected[28..34].copy_from_slice(&[2, 3, 4, 5, 6, 7]);
        expected[236..243].copy_from_slice(&[99, 130, 83, 99, 53, 1, 3]);
        expected[243..253].copy_from_slice(&[55, 4, 1, 3, 6, 26, 12, 1, 9, 255]);
        assert_eq!(
            DhcpMessage::request([2, 3, 4, 5, 6, 7], REQUEST, &[12, 1, 9]).as_bytes(),
            expected
        );
    }

    #[test]
    fn a_reply_gives_its_address_and_its_options_up_to_their_end() {
        let mut reply = DhcpMessage::new_zeroed();
        reply.as_mut_bytes()[16..20].copy_from_slice(&[10, 0, 0, 9]);
        reply.as_mut_bytes()[240..252].copy_from_slice(&[53, 1, 5, 0, 26, 2, 5, 220, 255, 3, 1, 1]);
        assert_eq!(reply.yiaddr, [10, 0, 0, 9]);
        assert_eq!((reply.option(MTU), reply.option(ROUTER)), (Some(&[5, 220][..]), None));
    }
}
