use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lacuna_net::GuestOffloads;
use lacuna_net::nat::{self, NatPolicy};
use lacuna_protocol::network::NatRanges;

use crate::namespace::{Namespace, apart};
use crate::rig::{HOST, NEIGHBOURS, Rig, SERVERS, at};
use crate::traffic;

const GATEWAY: [&str; 2] = ["10.213.77.1", "fd6c:6163:756e::1"];

fn with_nat(case: impl FnOnce(&Rig)) {
    apart(|| case(&Rig::with_nat(Rig::reach(), true)));
}

fn named(networks: &[&str], closes_the_rest: bool) -> NatPolicy {
    let named = networks.iter().map(|it| it.parse().unwrap()).collect();
    NatPolicy { ranges: NatRanges { named, closes_the_rest }, ..Rig::reach() }
}

/// Whether the guest's connection to `address` comes to a listener in `namespace`.
fn reaches(rig: &Rig, namespace: &Namespace, address: &str) -> bool {
    let listener = namespace.run(|| TcpListener::bind("[::]:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    match rig.guest.run(|| TcpStream::connect(at(address, port))) {
        Ok(_) => listener.accept().is_ok(),
        Err(error) => {
            assert!(
                matches!(error.kind(), ErrorKind::HostUnreachable | ErrorKind::PermissionDenied),
                "{error}"
            );
            let socket = traffic::udp_to(rig, address, port);
            socket.send(b"let me in").unwrap();
            assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), error.kind());
            false
        }
    }
}

#[test]
fn a_guest_gets_its_addresses_and_asks_the_hosts_name_server() {
    with_nat(|rig| {
        let lease = "dns='10.213.77.3 10.213.77.4 10.213.77.5' ip='10.213.77.2' mask='29' mtu='1500' router='10.213.77.1'";
        assert_eq!(rig.lease(), lease);
        rig.serve_names(NEIGHBOURS[0]);
        rig.assert_resolves_through("10.213.77.3");
        rig.assert_resolves_through("fd6c:6163:756e::3");
        GATEWAY.iter().for_each(|it| drop(rig.guest.sh(&format!("busybox ping -c 1 -W 60 {it}"))));
    });
}

pub const AS_UNDER_QEMU: &str = "ip -4 address flush dev eth0; ip address add 10.0.2.15/24 dev eth0
    ip route add default via 10.0.2.2";

#[test]
fn a_guest_with_qemus_fixed_addresses_works_and_the_host_stays_closed() {
    with_nat(|rig| {
        rig.guest.sh(&format!("{AS_UNDER_QEMU}; busybox ping -c 1 -W 60 10.0.2.2"));
        rig.serve_names(NEIGHBOURS[0]);
        rig.assert_resolves_through("10.0.2.3");
        assert!(reaches(rig, &rig.world, SERVERS[0]) && !reaches(rig, &rig.host, "10.0.2.2"));
    });
}

#[test]
fn to_any_other_guest_those_addresses_are_real_ones() {
    apart(|| {
        let rig = Rig::with_nat(named(&["10.0.2.0/24"], false), true);
        rig.world.sh("ip address add 10.0.2.2 dev lo");
        assert!(reaches(&rig, &rig.world, "10.0.2.2"));
    });
}

#[test]
fn a_hundred_megabytes_move_each_way() {
    with_nat(|rig| traffic::moves_intact(rig, 100));
}

#[test]
fn data_moves_with_no_offloads_over_loss_and_a_small_mtu() {
    apart(|| {
        let rig = Rig::with_nat(Rig::reach(), false);
        for (namespace, link) in [(&rig.guest, "eth0"), (&rig.host, "wire"), (&rig.world, "wire")] {
            namespace.sh(&format!("ip link set {link} mtu 1280"));
        }
        rig.percent_lost.store(2, Ordering::Relaxed);
        traffic::moves_intact(&rig, 4);
    });
}

#[test]
fn closes_resets_and_refusals_arrive() {
    with_nat(|rig| {
        traffic::closes_and_resets_arrive(rig);
        traffic::closed_ports_refuse(rig);
    });
}

#[test]
fn a_thousand_connections_work_at_once_and_leave_no_socket() {
    with_nat(|rig| {
        traffic::a_thousand_connections_work_at_once(rig);
        rig.host.sh("until grep -q '^TCP: inuse 0 ' /proc/net/sockstat; do sleep 0.1; done");
        while std::fs::read_dir("/proc/self/fd").unwrap().count() > 100 {
            std::thread::sleep(Duration::from_millis(100));
        }
    });
}

#[test]
fn datagrams_and_echoes_come_back() {
    with_nat(traffic::datagrams_and_echoes_of_any_size_come_back);
}

#[test]
fn a_udp_port_of_the_guests_has_one_outside_port_for_all_peers_and_strangers_stay_out() {
    with_nat(|rig| {
        for address in SERVERS {
            let peers =
                [7, 8, 9].map(|port| rig.world.run(|| UdpSocket::bind(at(address, port)).unwrap()));
            let any = if address.contains(':') { "[::]:0" } else { "0.0.0.0:0" };
            let [guest, other] = [(); 2].map(|()| rig.guest.run(|| UdpSocket::bind(any).unwrap()));
            let seen = |from: &UdpSocket, peer: &UdpSocket| {
                from.send_to(b"?", peer.local_addr().unwrap()).unwrap();
                peer.recv_from(&mut [0]).unwrap().1
            };
            let outside = seen(&guest, &peers[0]);
            assert_eq!(seen(&guest, &peers[1]), outside);
            assert_ne!(seen(&other, &peers[1]), outside);
            for peer in peers.iter().rev() {
                peer.send_to(b"!", outside).unwrap();
            }
            let mut senders = [(); 2].map(|()| guest.recv_from(&mut [0]).unwrap().1.port());
            senders.sort();
            assert_eq!(senders, [7, 8]);
        }
    });
}

#[test]
fn a_slow_server_gets_all_that_came_before_both_ends_closed() {
    apart(|| {
        let (rig, is_later) = (Rig::new(), Arc::new(AtomicBool::new(false)));
        let has_passed = is_later.clone();
        rig.plug(nat::start(Rig::reach(), Vec::new()).unwrap(), true, move |network, _, _| {
            if has_passed.swap(false, Ordering::Relaxed) {
                network.service(Instant::now() + Duration::from_secs(60));
            }
        });
        rig.host.sh("echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_wmem");
        rig.world.sh("echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_rmem");
        let (mut guest, mut server) = traffic::connect(&rig, SERVERS[0]);
        server.shutdown(Shutdown::Write).unwrap();
        assert_eq!(guest.read(&mut [0]).unwrap(), 0);
        guest.write_all(&vec![7; 200_000]).unwrap();
        drop(guest);
        rig.guest.sh("while ss -tanH | grep -q .; do sleep 0.1; done");
        is_later.store(true, Ordering::Relaxed);
        rig.lease();
        assert_eq!(server.read_to_end(&mut Vec::new()).unwrap(), 200_000);
    });
}

#[test]
fn a_host_with_no_route_says_so_at_once() {
    with_nat(|rig| {
        rig.host.sh("ip -6 route del default");
        let error = rig.guest.run(|| TcpStream::connect(at(SERVERS[1], 80)).unwrap_err());
        assert_eq!(error.kind(), ErrorKind::NetworkUnreachable);
    });
}

#[test]
fn a_datagram_flow_follows_the_host_to_a_new_address() {
    with_nat(|rig| {
        let server = rig.world.run(|| UdpSocket::bind(at(SERVERS[0], 7)).unwrap());
        let guest = traffic::udp_to(rig, SERVERS[0], 7);
        let sender = || server.recv_from(&mut [0]).unwrap().1.ip().to_string();
        guest.send(b"1").unwrap();
        assert_eq!(sender(), HOST[0]);
        rig.host.sh("ip -4 address flush dev wire; ip address add 192.168.7.3/24 dev wire
            ip route add default via 192.168.7.1");
        server.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        while guest.send(b"2").and_then(|_| server.peek(&mut [0])).is_err() {}
        assert_eq!(sender(), "192.168.7.3");
    });
}

#[test]
fn the_host_and_its_neighbours_are_closed() {
    with_nat(|rig| {
        assert!(SERVERS.iter().all(|it| reaches(rig, &rig.world, it)));
        assert!(!NEIGHBOURS.iter().any(|it| reaches(rig, &rig.world, it)));
        assert!(!HOST.iter().chain(&GATEWAY).any(|it| reaches(rig, &rig.host, it)));
    });
}

#[test]
fn named_ranges_open_them() {
    apart(|| {
        let rig = Rig::with_nat(
            named(&["192.168.7.0/24", "2001:db8:7::/64", "127.0.0.1/32", "::1/128"], false),
            true,
        );
        assert!(SERVERS.iter().chain(&NEIGHBOURS).all(|it| reaches(&rig, &rig.world, it)));
        assert!(HOST.iter().chain(&GATEWAY).all(|it| reaches(&rig, &rig.host, it)));
    });
}

#[test]
fn a_limit_leaves_only_the_named_ranges() {
    apart(|| {
        let rig = Rig::with_nat(named(&["203.0.113.0/24"], true), true);
        assert_eq!(SERVERS.map(|it| reaches(&rig, &rig.world, it)), [true, false]);
    });
}

#[test]
fn a_restart_resets_every_connection() {
    apart(|| {
        let (rig, is_wanted) = (Rig::new(), Arc::new(AtomicBool::new(false)));
        let order = is_wanted.clone();
        rig.plug(nat::start(Rig::reach(), Vec::new()).unwrap(), false, move |network, _, _| {
            if order.swap(false, Ordering::Relaxed) {
                network.restart(GuestOffloads::default());
            }
        });
        let (mut guest, mut server) = traffic::connect(&rig, SERVERS[0]);
        // Else the handshake's last frame could meet the restart, and the write would get the reset.
        guest.write_all(b"!").and_then(|()| server.read_exact(&mut [0])).unwrap();
        is_wanted.store(true, Ordering::Relaxed);
        rig.lease();
        guest.write_all(b"still there?").unwrap();
        for mut end in [guest, server] {
            assert_eq!(end.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        }
    });
}
