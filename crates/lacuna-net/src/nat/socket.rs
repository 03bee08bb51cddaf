//! A socket of the host's that never blocks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, acceptfrom_with, bind,
    connect, getsockname, ipproto, recv, send, shutdown, socket_with, sockopt,
};
use smoltcp::wire::IpProtocol;

use crate::icmp::IcmpError;

pub struct Socket {
    file: OwnedFd,
    pub destination: SocketAddr,
    /// Each is set by an epoll event, and cleared by `EAGAIN`.
    pub may_read: bool,
    pub may_write: bool,
}

/// The ICMP error that a router would send for this failure.
pub fn icmp_error(error: Errno) -> IcmpError {
    match error {
        Errno::CONNREFUSED | Errno::CONNRESET | Errno::MFILE => IcmpError::NoPort,
        Errno::ACCESS | Errno::PERM => IcmpError::Forbidden,
        Errno::HOSTUNREACH | Errno::TIMEDOUT => IcmpError::NoHost,
        _ => IcmpError::NoRoute,
    }
}

fn tune_stream(file: &OwnedFd) -> Result<()> {
    // The guest's own stack has already applied Nagle's algorithm, if it wants that.
    sockopt::set_tcp_nodelay(file, true)?;
    sockopt::set_socket_keepalive(file, true)
}

impl Socket {
    pub fn accept(listener: &OwnedFd) -> Result<Self> {
        let (file, client) =
            acceptfrom_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
        tune_stream(&file)?;
        let destination = client.ok_or(Errno::NOTCONN)?.try_into()?;
        Ok(Self { file, destination, may_read: false, may_write: false })
    }

    /// ICMP needs a user whose group is in `net.ipv4.ping_group_range`. A UDP socket takes the port of `sibling`.
    pub fn connect(protocol: u8, destination: SocketAddr, sibling: Option<&Self>) -> Result<Self> {
        let family = if destination.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let (kind, protocol) = match protocol.into() {
            IpProtocol::Tcp => (SocketType::STREAM, ipproto::TCP),
            IpProtocol::Udp => (SocketType::DGRAM, ipproto::UDP),
            _ if destination.is_ipv4() => (SocketType::DGRAM, ipproto::ICMP),
            _ => (SocketType::DGRAM, ipproto::ICMPV6),
        };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let file = socket_with(family, kind, flags, Some(protocol))?;
        if kind == SocketType::STREAM {
            tune_stream(&file)?;
        }
        sibling.map(|it| it.share_port_with(&file)).transpose()?;
        match connect(&file, &destination) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error),
        }
        // Until it was connected, anyone could send to it.
        while sibling.is_some() && recv(&file, &mut [0; 1], RecvFlags::empty()).is_ok() {}
        Ok(Self { file, destination, may_read: false, may_write: kind == SocketType::DGRAM })
    }

    /// Only this user's sockets can join the port. The option comes this late, since with it the kernel may give a
    /// new socket the port of another mapping.
    fn share_port_with(&self, new: &OwnedFd) -> Result<()> {
        let own = SocketAddr::try_from(getsockname(&self.file)?)?;
        let any: IpAddr =
            if own.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        sockopt::set_socket_reuseport(&self.file, true)?;
        sockopt::set_socket_reuseport(new, true)?;
        bind(new, &SocketAddr::new(any, own.port()))
    }

    pub fn pending_error(&self) -> Result<()> {
        sockopt::socket_error(&self.file)?
    }

    /// Returns `None` if it would block.
    pub fn read(&mut self, bytes: &mut [u8]) -> Result<Option<usize>> {
        let attempt = || recv(&self.file, bytes, RecvFlags::empty()).map(|(len, _)| len);
        while_ready(&mut self.may_read, attempt)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        while_ready(&mut self.may_write, || send(&self.file, bytes, SendFlags::NOSIGNAL))
    }

    pub fn finish_writing(&self) {
        let _ = shutdown(&self.file, Shutdown::Write);
    }

    /// Makes its closing a reset.
    pub fn abort(&self) {
        let _ = sockopt::set_socket_linger(&self.file, Some(Duration::ZERO));
    }
}

fn while_ready(
    is_ready: &mut bool,
    attempt: impl FnOnce() -> Result<usize>,
) -> Result<Option<usize>> {
    match is_ready.then(attempt).transpose() {
        Err(Errno::AGAIN) => {
            *is_ready = false;
            Ok(None)
        }
        result => result,
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
