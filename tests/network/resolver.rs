//! The guest's questions go where the host's own go, and the router must hear none of them.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use lacuna::NetlinkWatcher;
use lacuna_lab::eventually;
use lacuna_net::nat::NatPolicy;
use lacuna_protocol::network::NatRanges;

use crate::namespace::apart;
use crate::rig::{NEIGHBOURS, Rig, at};
use crate::traffic::udp_to;

const GUESTS_SERVERS: [&str; 4] =
    ["10.213.77.3", "10.213.77.4", "10.213.77.5", "fd6c:6163:756e::3"];
const STUB: &str = "127.0.0.53";
const PROXY: &str = "127.0.0.54";

/// The host has systemd-resolved's files, and the router is the server behind its stub. Returns the
/// router's socket.
fn configure(rig: &Rig, resolver: &str) -> UdpSocket {
    rig.host
        .sh("mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/resolve; mount -t tmpfs tmpfs /etc");
    fs::write("/run/systemd/resolve/resolv.conf", format!("nameserver {}\n", NEIGHBOURS[0]))
        .unwrap();
    use_resolver(resolver);
    rig.world.run(|| UdpSocket::bind(at(NEIGHBOURS[0], 53)).unwrap())
}

fn use_resolver(address: &str) {
    fs::write("/etc/new", format!("nameserver {address}\n")).unwrap();
    fs::rename("/etc/new", "/etc/resolv.conf").unwrap();
}

/// As the warden does.
fn follow_the_host(rig: &Rig, reach: &NatPolicy) {
    let host_networks = reach.host_networks.clone();
    rig.host.run(|| {
        let netlink_watcher = NetlinkWatcher::new(NatRanges::default(), Vec::new()).unwrap();
        *host_networks.write() = netlink_watcher.last.clone();
        std::thread::spawn(move || netlink_watcher.follow(|now| *host_networks.write() = now));
    });
}

#[track_caller]
fn assert_heard_nothing(server: &UdpSocket) {
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.recv(&mut [0]).map_err(|it| it.kind()), Err(ErrorKind::WouldBlock));
}

fn exchange(guest: &UdpSocket, server: &UdpSocket) {
    guest.send(b"?").unwrap();
    let (_, asker) = server.recv_from(&mut [0]).unwrap();
    server.send_to(b"answer", asker).unwrap();
    assert_eq!(guest.recv(&mut [0; 9]).unwrap(), 6);
}

#[test]
fn the_guest_asks_the_hosts_stub_or_its_proxy_and_the_router_hears_nothing() {
    apart(|| {
        let reach = Rig::reach();
        let rig = Rig::with_nat(reach.clone(), true);
        let router = configure(&rig, STUB);
        let listen = |address| rig.host.run(|| UdpSocket::bind(at(address, 53)).unwrap());
        let stub = listen(STUB);
        follow_the_host(&rig, &reach);
        assert_eq!(reach.host_networks.read().name_servers, [at(STUB, 53).ip().into()]);
        GUESTS_SERVERS.iter().for_each(|it| exchange(&udp_to(&rig, it, 53), &stub));

        let proxy = listen(PROXY);
        let is_proxy = || reach.host_networks.read().name_servers == [at(PROXY, 53).ip().into()];
        eventually("the proxy is found", is_proxy);
        GUESTS_SERVERS.iter().for_each(|it| exchange(&udp_to(&rig, it, 53), &proxy));

        // With its resolver down the host has no DNS, and so the guest has none.
        drop((stub, proxy));
        let guest = udp_to(&rig, GUESTS_SERVERS[0], 53);
        guest.send(b"?").unwrap();
        assert_eq!(guest.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert_heard_nothing(&router);
    });
}

#[test]
fn open_flows_leave_the_router_when_only_the_resolver_changes() {
    apart(|| {
        let reach = Rig::reach();
        let rig = Rig::with_nat(reach.clone(), true);
        let router = configure(&rig, NEIGHBOURS[0]);
        let listener = rig.world.run(|| TcpListener::bind(at(NEIGHBOURS[0], 53)).unwrap());
        let stub = rig.host.run(|| UdpSocket::bind(at(STUB, 53)).unwrap());
        follow_the_host(&rig, &reach);
        let datagrams = udp_to(&rig, GUESTS_SERVERS[0], 53);
        exchange(&datagrams, &router);
        let mut stream = rig.guest.run(|| TcpStream::connect(at(GUESTS_SERVERS[0], 53)).unwrap());
        let (mut routers_end, _) = listener.accept().unwrap();
        stream.write_all(b"?").and_then(|()| routers_end.read_exact(&mut [0])).unwrap();

        use_resolver(STUB);
        let is_stub = || reach.host_networks.read().name_servers == [at(STUB, 53).ip().into()];
        eventually("the new resolver is found", is_stub);
        // The router's end sees a reset where it would see this byte.
        let _reset = stream.write_all(b"?");
        assert_eq!(
            routers_end.read(&mut [0]).map_err(|it| it.kind()),
            Err(ErrorKind::ConnectionReset)
        );
        exchange(&datagrams, &stub);
        assert_heard_nothing(&router);
    });
}
