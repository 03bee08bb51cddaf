//! The host's own networks and its name servers, as they change.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_net::link::NAME_SERVERS;
use lacuna_protocol::network::{HostNetworks, NameServer, NatRanges};
use nix::sys::socket::SockaddrStorage;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

use super::resolver;

/// Netlink tells of each new address. A resolver can change with no notice, by a new file, link, mount
/// or listener, so that is polled.
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// DHCPv6 gives a host its address alone, though its neighbours share this much of it.
const IPV6_LINK: u8 = 64;

/// Hears of each address that the host gets or loses.
pub struct AddressChanges(OwnedFd);

impl AddressChanges {
    pub fn new() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let changes = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        bind(&changes, &SocketAddrNetlink::new(0, groups.unsigned_abs()))?;
        Ok(Self(changes))
    }

    /// Returns whether there was one, after [`POLL_PERIOD`] at the latest.
    pub fn wait(&self) -> bool {
        let is_ready = until_ready(&self.0, PollFlags::IN, Some(Instant::now() + POLL_PERIOD));
        while matches!(rustix::io::read(&self.0, &mut [0]), Ok(_) | Err(Errno::NOBUFS)) {}
        is_ready.unwrap_or(false)
    }
}

pub struct NetlinkWatcher {
    changes: AddressChanges,
    ranges: NatRanges,
    chosen_servers: Vec<IpAddr>,
    pub last: HostNetworks,
}

impl NetlinkWatcher {
    pub fn new(ranges: NatRanges, chosen_servers: Vec<IpAddr>) -> io::Result<Self> {
        let changes = AddressChanges::new()?;
        let mut netlink_watcher =
            Self { changes, ranges, chosen_servers, last: HostNetworks::default() };
        netlink_watcher.last = netlink_watcher.look()?;
        Ok(netlink_watcher)
    }

    pub fn ranges(&self) -> NatRanges {
        self.ranges.clone()
    }

    fn look(&self) -> io::Result<HostNetworks> {
        let own = own_addresses()?;
        let is_open = |server: &NameServer| {
            !self.ranges.closes_the_rest
                || self.ranges.named.iter().any(|range| range.contains(&server.address))
        };
        let name_servers = match &*self.chosen_servers {
            [] => resolver::name_servers()
                .into_iter()
                .filter(is_open)
                .take(NAME_SERVERS.len())
                .collect(),
            chosen => chosen.iter().copied().map(NameServer::from).collect(),
        };
        Ok(HostNetworks { networks: IpNet::aggregate(&own), name_servers })
    }

    /// Shows `tell` each change.
    pub fn follow(mut self, tell: impl Fn(HostNetworks)) -> ! {
        loop {
            self.changes.wait();
            if let Some(now) = self.look().ok().filter(|now| *now != self.last) {
                self.last = now.clone();
                tell(now);
            }
        }
    }
}

/// Each with the length of its network's prefix.
fn own_addresses() -> io::Result<Vec<IpNet>> {
    let ip = |address: SockaddrStorage| {
        let ipv4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        ipv4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    };
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|entry| {
        let network = IpNet::with_netmask(ip(entry.address?)?, ip(entry.netmask?)?).ok()?;
        IpNet::new(network.addr(), network.prefix_len().min(IPV6_LINK)).ok()
    });
    Ok(addresses.collect())
}
