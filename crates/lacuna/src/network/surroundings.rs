//! The host's own networks and its upstream name servers, as they change.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use ipnet::IpNet;
use lacuna_net::link::NAME_SERVERS;
use lacuna_protocol::network::{NameServer, Ranges, Surroundings};
use nix::sys::socket::SockaddrStorage;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

/// The first that names another machine counts. Where the first names the host's caching resolver,
/// that resolver's manager keeps the real list in one of the others.
const RESOLVER_FILES: [&str; 4] = [
    "/etc/resolv.conf",
    "/run/systemd/resolve/resolv.conf",
    "/run/NetworkManager/no-stub-resolv.conf",
    "/run/dnsmasq/resolv.conf",
];
/// Those files change some time after the addresses, so each change gets further looks, after these.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(10)];
/// DHCPv6 gives a host its address alone, though its neighbours share this much of it.
const IPV6_LINK: u8 = 64;

pub struct Lookout {
    changes: OwnedFd,
    ranges: Ranges,
    chosen_servers: Vec<IpAddr>,
    pub last: Surroundings,
}

impl Lookout {
    pub fn new(ranges: Ranges, chosen_servers: Vec<IpAddr>) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let changes = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        bind(&changes, &SocketAddrNetlink::new(0, groups.unsigned_abs()))?;
        let mut lookout = Self { changes, ranges, chosen_servers, last: Surroundings::default() };
        lookout.last = lookout.look()?;
        Ok(lookout)
    }

    pub fn ranges(&self) -> Ranges {
        self.ranges.clone()
    }

    fn look(&self) -> io::Result<Surroundings> {
        let own = own_addresses()?;
        let is_open = |server: &NameServer| {
            !self.ranges.closes_the_rest
                || self.ranges.named.iter().any(|range| range.contains(&server.address))
        };
        let name_servers = match &*self.chosen_servers {
            [] => {
                let lists =
                    RESOLVER_FILES.iter().map(|file| upstream(&crate::host::read(file), &own));
                let first = lists.into_iter().find(|list| !list.is_empty());
                first.into_iter().flatten().filter(is_open).take(NAME_SERVERS.len()).collect()
            }
            chosen => chosen.iter().copied().map(NameServer::from).collect(),
        };
        Ok(Surroundings { networks: IpNet::aggregate(&own), name_servers })
    }

    /// Starts a thread that shows `tell` each change. It ends with the process.
    pub fn follow(mut self, tell: impl Fn(Surroundings) + Send + 'static) -> io::Result<()> {
        let mut looks = PAUSES.len();
        let follow = move || loop {
            let pause = PAUSES.get(looks).and_then(|&pause| Timespec::try_from(pause).ok());
            let events = poll(&mut [PollFd::new(&self.changes, PollFlags::IN)], pause.as_ref());
            looks = if events == Ok(0) { looks + 1 } else { 0 };
            while matches!(rustix::io::read(&self.changes, &mut [0]), Ok(_) | Err(Errno::NOBUFS)) {}
            if let Some(now) = self.look().ok().filter(|now| *now != self.last) {
                self.last = now.clone();
                tell(now);
            }
        };
        std::thread::Builder::new().spawn(follow).map(drop)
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

fn upstream(file: &str, own: &[IpNet]) -> Vec<NameServer> {
    let servers = file.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let server = words.next().filter(|word| *word == "nameserver").and(words.next())?;
        let (address, zone) = server.split_once('%').unwrap_or((server, "0"));
        let scope = zone.parse().or_else(|_| nix::net::if_::if_nametoindex(zone)).ok()?;
        Some(NameServer { address: address.parse::<IpAddr>().ok()?.to_canonical(), scope })
    });
    let is_hosts = |address: IpAddr| {
        address.is_loopback()
            || address.is_unspecified()
            || own.iter().any(|it| it.addr() == address)
    };
    servers.filter(|server| !is_hosts(server.address)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_own_resolvers_are_left_out() {
        let file = "# nameserver 192.0.2.9\r\nnameserver 127.0.0.53\nnameserver ::1\nsearch lan\n\n\
            nameserver 192.0.2.7\nnameserver\t192.0.2.1 # router\r\nnameserver fe80::1%lo\n\
            nameserver 0.0.0.0\nnameserver ::ffff:127.0.0.1\nnameserver";
        let servers = upstream(file, &["192.0.2.7/24".parse().unwrap()]);
        let found: Vec<_> = servers.iter().map(|it| it.socket_address().to_string()).collect();
        assert_eq!(found, ["192.0.2.1:53", "[fe80::1%1]:53"]);
    }
}
