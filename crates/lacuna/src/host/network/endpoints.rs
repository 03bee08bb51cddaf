//! Finds a tunnel's peers, at the start and whenever one stops answering.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

use super::netlink_watcher::AddressChanges;

/// A burst at a gigabit overflows the usual size while the guest has the processor.
const BUFFER: usize = 4 << 20;

pub struct EndpointWatcher {
    names: Vec<(String, u16)>,
    pub current: Vec<SocketAddr>,
    /// Whether the socket is one of IPv6, which takes IPv4's addresses in their mapped form.
    has_ipv6: bool,
    changes: AddressChanges,
}

fn socket_for_both_versions() -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::INET6, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_ipv6_v6only(&socket, false)?;
    bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)))?;
    Ok(socket)
}

/// The one after `current`, so that each of a name's addresses gets its turn.
fn next_after(current: SocketAddr, all: &[SocketAddr]) -> SocketAddr {
    let later = all.iter().skip_while(|it| **it != current).skip(1);
    *later.chain(all).next().unwrap_or(&current)
}

impl EndpointWatcher {
    /// Also returns the tunnel's socket.
    pub fn new(names: Vec<(String, u16)>) -> Result<(Self, UdpSocket)> {
        // A kernel can be without IPv6.
        let socket = socket_for_both_versions().map(UdpSocket::from);
        let socket = socket.or_else(|_| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)));
        let socket = socket.context("cannot make the tunnel's socket")?;
        socket.set_nonblocking(true)?;
        sockopt::set_socket_recv_buffer_size(&socket, BUFFER)?;
        sockopt::set_socket_send_buffer_size(&socket, BUFFER)?;
        let has_ipv6 = socket.local_addr()?.is_ipv6();
        let mut this =
            Self { names, current: Vec::new(), has_ipv6, changes: AddressChanges::new()? };
        let first = |peer| this.look_up(peer).first().copied();
        let all = (0..this.names.len()).map(first).collect::<Option<_>>();
        this.current =
            all.context("cannot look up the tunnel's Endpoint; check the host's own network")?;
        Ok((this, socket))
    }

    fn look_up(&self, peer: usize) -> Vec<SocketAddr> {
        let for_socket = |address: SocketAddr| match address {
            SocketAddr::V4(it) if self.has_ipv6 => {
                Some((it.ip().to_ipv6_mapped(), it.port()).into())
            }
            _ => (address.is_ipv4() || self.has_ipv6).then_some(address),
        };
        let found = self.names.get(peer).and_then(|name| name.to_socket_addrs().ok());
        found.into_iter().flatten().filter_map(for_socket).collect()
    }

    /// Shows `tell` the endpoints whenever one of them or the host has moved. `silent` has the peers that do not answer.
    pub fn follow(mut self, silent: &Receiver<usize>, tell: impl Fn(Vec<SocketAddr>)) -> ! {
        let mut has_just_moved = false;
        loop {
            // A new address comes before its route, so each move is told twice.
            let has_moved = self.changes.wait();
            let is_due = std::mem::replace(&mut has_just_moved, has_moved) || has_moved;
            let before = self.current.clone();
            if let Ok(peer) = silent.try_recv()
                && let Some(&current) = self.current.get(peer)
            {
                self.current[peer] = next_after(current, &self.look_up(peer));
            }
            if is_due || self.current != before {
                tell(self.current.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_peer_is_tried_at_each_of_its_addresses_and_kept_if_its_name_has_none() {
        let [a, b, c] = [1, 2, 3].map(|it| SocketAddr::from(([192, 0, 2, it], 1)));
        let cases: [(_, &[_]); 4] = [(a, &[a, b]), (b, &[a, b]), (c, &[a, b]), (c, &[])];
        assert_eq!(cases.map(|(current, all)| next_after(current, all)), [b, a, a, c]);
    }
}
