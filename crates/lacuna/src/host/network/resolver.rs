//! The name servers that the host's own programs ask. A resolver on the host comes before the servers
//! behind it, since only it knows which names go through a VPN, and whether they are encrypted.

use std::net::{IpAddr, Ipv4Addr};

use lacuna_protocol::network::NameServer;

use crate::host::read;

/// systemd-resolved's two listeners. The proxy uses the same servers, routes and encryption, but
/// never multicasts a name to the local network, which would be outside a VPN.
const RESOLVED_STUB: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
const RESOLVED_PROXY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 54);

pub fn name_servers() -> Vec<NameServer> {
    let sockets = std::cell::LazyCell::new(|| read("/proc/thread-self/net/udp"));
    let listens = |address| has_dns_listener(&sockets, address);
    choose(&read("/etc/resolv.conf"), &read("/etc/nsswitch.conf"), listens)
}

fn choose(
    resolv_conf: &str,
    nsswitch: &str,
    listens: impl Fn(Ipv4Addr) -> bool,
) -> Vec<NameServer> {
    let local = |address: Ipv4Addr| NameServer::from(IpAddr::from(address));
    let mut servers = match prefers_resolved(nsswitch) && listens(RESOLVED_STUB) {
        true => vec![local(RESOLVED_STUB)],
        false => listed(resolv_conf),
    };
    for server in &mut servers {
        if server.address == RESOLVED_STUB && listens(RESOLVED_PROXY) {
            *server = local(RESOLVED_PROXY);
        }
    }
    // As the C library does.
    if servers.is_empty() { vec![local(Ipv4Addr::LOCALHOST)] } else { servers }
}

/// With nss-resolve, programs ask systemd-resolved whatever `resolv.conf` says.
fn prefers_resolved(nsswitch: &str) -> bool {
    let lines = nsswitch.lines().filter_map(|line| line.split('#').next()?.split_once(':'));
    let hosts = lines.filter(|(database, _)| database.trim() == "hosts");
    let mut services = hosts.flat_map(|(_, services)| services.split([' ', '\t', '[']));
    services.find(|service| ["resolve", "dns"].contains(service)) == Some("resolve")
}

fn listed(resolv_conf: &str) -> Vec<NameServer> {
    let servers = resolv_conf.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let server = words.next().filter(|word| *word == "nameserver").and(words.next())?;
        let (address, zone) = server.split_once('%').unwrap_or((server, "0"));
        let scope = zone.parse().or_else(|_| nix::net::if_::if_nametoindex(zone)).ok()?;
        Some(NameServer { address: address.parse::<IpAddr>().ok()?.to_canonical(), scope })
    });
    servers.collect()
}

/// `sockets` is the kernel's table, which prints an address as a number in the processor's byte order.
fn has_dns_listener(sockets: &str, address: Ipv4Addr) -> bool {
    let local = format!("{:08X}:{:04X}", u32::from_ne_bytes(address.octets()), NameServer::PORT);
    sockets.lines().any(|line| line.split_whitespace().nth(1) == Some(&local))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUTER: &str = "nameserver 192.0.2.1\n";

    fn chosen(resolv_conf: &str, nsswitch: &str, listeners: &[Ipv4Addr]) -> Vec<String> {
        let servers = choose(resolv_conf, nsswitch, |address| listeners.contains(&address));
        servers.iter().map(|it| it.socket_address().to_string()).collect()
    }

    #[test]
    fn every_listed_server_counts_in_order_and_none_means_the_host() {
        let file = "# nameserver 192.0.2.9\r\nnameserver ::1\nsearch lan\n\n\
            nameserver\t192.0.2.1 # router\r\nnameserver fe80::1%lo\n\
            nameserver ::ffff:127.0.0.1\nnameserver";
        let expected = ["[::1]:53", "192.0.2.1:53", "[fe80::1%1]:53", "127.0.0.1:53"];
        assert_eq!(chosen(file, "", &[]), expected);
        assert_eq!(chosen("", "", &[]), ["127.0.0.1:53"]);
    }

    #[test]
    fn resolveds_proxy_stands_in_for_its_stub_where_it_has_one() {
        let both = [RESOLVED_STUB, RESOLVED_PROXY];
        assert_eq!(chosen("nameserver 127.0.0.53", "", &both), ["127.0.0.54:53"]);
        assert_eq!(chosen("nameserver 127.0.0.53", "", &both[..1]), ["127.0.0.53:53"]);
        assert_eq!(chosen(ROUTER, "hosts: files dns", &both), ["192.0.2.1:53"]);
    }

    #[test]
    fn nss_resolve_overrides_the_file_only_while_resolved_runs_and_comes_first() {
        let fedora = "hosts:  files myhostname resolve [!UNAVAIL=return] dns\n";
        assert_eq!(chosen(ROUTER, fedora, &[RESOLVED_STUB]), ["127.0.0.53:53"]);
        assert_eq!(chosen(ROUTER, fedora, &[]), ["192.0.2.1:53"]);
        for other in ["hosts: dns resolve", "#hosts: resolve\nhosts: dns", "hosts: files # resolve"]
        {
            assert_eq!(chosen(ROUTER, other, &[RESOLVED_STUB]), ["192.0.2.1:53"], "{other}");
        }
    }
}
