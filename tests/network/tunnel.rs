//! The far end here is boringtun too, since this kernel may have no WireGuard.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::channel;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use boringtun::noise::{Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use lacuna_net::NetworkBackend;
use lacuna_net::tunnel::{self, Endpoints, TunnelConfig};
use parking_lot::Mutex;

use crate::namespace::{Namespace, apart};
use crate::rig::{HOST, NEIGHBOURS, Rig, SERVERS, at};
use crate::{tap, traffic};

const OURS: [u8; 32] = [1; 32];
const THEIRS: [u8; 32] = [2; 32];
const SHARED: [u8; 32] = [3; 32];
const INSIDE: [&str; 2] = ["10.64.0.2", "fc00:64::2"];
const EVERYTHING: &str = "0.0.0.0/0, ::/0";

fn public(private: [u8; 32]) -> PublicKey {
    (&StaticSecret::from(private)).into()
}

fn peer_section(private: [u8; 32], allowed: &str) -> String {
    let [theirs, shared] =
        [public(private).to_bytes(), SHARED].map(|key| BASE64_STANDARD.encode(key));
    format!(
        "[Peer]\nPublicKey={theirs}\nPresharedKey={shared}\nAllowedIPs={allowed}\nEndpoint=peer.test:1\n"
    )
}

fn near_end(rig: &Rig, mtu: u16, peers: &str, endpoints: Endpoints) -> Box<dyn NetworkBackend> {
    let file = format!(
        "[Interface]\nPrivateKey={}\nAddress={}\nDNS={}\nMTU={mtu}\n{peers}",
        BASE64_STANDARD.encode(OURS),
        INSIDE.join(","),
        SERVERS.join(","),
    );
    let socket = rig.host.run(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    socket.set_nonblocking(true).unwrap();
    tunnel::start(&TunnelConfig::parse(file.as_bytes()).unwrap(), socket, endpoints).unwrap()
}

/// Starts the far end, and returns the near one.
pub fn start(rig: &Rig, mtu: u16, allowed: &str) -> Box<dyn NetworkBackend> {
    let endpoints = Endpoints::fixed(vec![serve(rig, &rig.world, THEIRS, mtu)]);
    near_end(rig, mtu, &peer_section(THEIRS, allowed), endpoints)
}

/// The far end loses each longer datagram in either direction, and tells nobody.
static LONGEST_DATAGRAM: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Starts a peer that leads into `inside`, and returns its endpoint. It answers to wherever it has last heard from.
fn serve(rig: &Rig, inside: &Namespace, private: [u8; 32], mtu: u16) -> SocketAddr {
    let socket = rig.world.run(|| UdpSocket::bind(at(NEIGHBOURS[0], 0)).unwrap());
    let (endpoint, tun) = (socket.local_addr().unwrap(), tap::open(inside, "wg0", libc::IFF_TUN));
    let [ipv4, ipv6] = INSIDE;
    inside.sh(&format!(
        "ip link set wg0 up mtu {mtu}; ip route add {ipv4} dev wg0; ip route add {ipv6} dev wg0"
    ));
    let protocol = Mutex::new(Tunn::new(private.into(), public(OURS), Some(SHARED), None, 1, None));
    let end = Arc::new((protocol, socket, tun, Mutex::new(endpoint)));
    let passes = |len| len <= LONGEST_DATAGRAM.load(Ordering::Relaxed);
    for is_inward in [false, true] {
        let (end, mut input, mut output) = (end.clone(), [0; 2048], [0; 2048]);
        std::thread::spawn(move || {
            let (protocol, socket, tun, client) = &*end;
            loop {
                let result = if is_inward {
                    let len;
                    (len, *client.lock()) = socket.recv_from(&mut input).unwrap();
                    if !passes(len) {
                        continue;
                    }
                    protocol.lock().decapsulate(None, &input[..len], &mut output)
                } else {
                    let Ok(len) = (&*tun).read(&mut input) else { return };
                    protocol.lock().encapsulate(&input[..len], &mut output)
                };
                let _lost = match result {
                    TunnResult::WriteToNetwork(datagram) if passes(datagram.len()) => {
                        socket.send_to(datagram, *client.lock())
                    }
                    TunnResult::WriteToTunnelV4(packet, _)
                    | TunnResult::WriteToTunnelV6(packet, _) => (&*tun).write(packet),
                    _ => continue,
                };
            }
        });
    }
    endpoint
}

fn with_tunnel(mtu: u16, allowed: &str, case: impl FnOnce(&Rig)) {
    apart(|| {
        let rig = Rig::new();
        rig.plug(start(&rig, mtu, allowed), true, |_, _, _| {});
        case(&rig);
    });
}

#[test]
fn a_guest_gets_the_files_settings_and_appears_at_the_tunnels_addresses() {
    with_tunnel(1420, EVERYTHING, |rig| {
        let lease = "dns='203.0.113.1' ip='10.213.77.2' mask='29' mtu='1420' router='10.213.77.1'";
        assert_eq!(rig.lease(), lease);
        rig.serve_names(SERVERS[0]);
        rig.assert_resolves_through(SERVERS[0]);
        let seen =
            SERVERS.map(|it| traffic::connect(rig, it).1.peer_addr().unwrap().ip().to_string());
        assert_eq!(seen, INSIDE);
        assert_eq!(rig.host.sh("ss -tuanH | wc -l"), "1");
    });
}

#[test]
fn data_moves_each_way() {
    with_tunnel(1420, EVERYTHING, |rig| traffic::moves_intact(rig, 20));
}

#[test]
fn data_moves_over_loss_and_a_small_mtu_that_the_guest_ignores() {
    with_tunnel(1280, EVERYTHING, |rig| {
        // The far end now counts on the size that the guest asked for.
        rig.world.sh("ip link set wg0 mtu 1500; ip link set wire mtu 1340");
        rig.world.sh(&format!("ip route add {} dev wire mtu lock 1340", HOST[0]));
        let (_guest, server) = traffic::connect(rig, SERVERS[0]);
        assert!(rig.world.sh("ss -tiH").contains(" mss:1228 "), "{server:?}");
        rig.percent_lost.store(2, Ordering::Relaxed);
        traffic::moves_intact(rig, 2);
    });
}

#[test]
fn closes_resets_and_refusals_arrive() {
    with_tunnel(1420, EVERYTHING, |rig| {
        traffic::closes_and_resets_arrive(rig);
        traffic::closed_ports_refuse(rig);
    });
}

#[test]
fn datagrams_and_echoes_come_back_and_one_that_may_not_be_split_teaches_the_mtu() {
    with_tunnel(1420, EVERYTHING, |rig| {
        traffic::datagrams_and_echoes_of_any_size_come_back(rig);
        let socket = traffic::udp_to(rig, SERVERS[0], 7);
        socket.send(&[0; 1450]).unwrap();
        assert_eq!(socket.recv(&mut [0]).unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        assert!(rig.guest.sh(&format!("ip route get {}", SERVERS[0])).contains("mtu 1420"));
    });
}

#[test]
fn what_the_peer_is_not_allowed_goes_nowhere_in_either_direction() {
    with_tunnel(1420, SERVERS[0], |rig| {
        for address in [SERVERS[1], NEIGHBOURS[0], HOST[0], "10.213.77.1"] {
            let error = rig.guest.run(|| TcpStream::connect(at(address, 80)).unwrap_err());
            assert_eq!(error.kind(), ErrorKind::NetworkUnreachable);
        }
        traffic::connect(rig, SERVERS[0]);
        let guest = rig.guest.run(|| UdpSocket::bind("0.0.0.0:7").unwrap());
        for sender in [NEIGHBOURS[0], SERVERS[0]] {
            let socket = rig.world.run(|| UdpSocket::bind(at(sender, 7)).unwrap());
            socket.send_to(b"hello", at(INSIDE[0], 7)).unwrap();
        }
        assert_eq!(guest.recv_from(&mut [0]).unwrap().1, at(SERVERS[0], 7));
    });
}

#[test]
fn while_the_peer_is_down_the_host_sends_only_handshakes_to_it() {
    apart(|| {
        let rig = Rig::new();
        let [near, far] =
            [&rig.host, &rig.world].map(|it| it.run(|| UdpSocket::bind("0.0.0.0:0").unwrap()));
        let endpoint = at(NEIGHBOURS[0], far.local_addr().unwrap().port());
        near.set_nonblocking(true).unwrap();
        let settings = TunnelConfig::parse(crate::settings::FILE.as_bytes()).unwrap();
        rig.plug(
            tunnel::start(&settings, near, Endpoints::fixed(vec![endpoint])).unwrap(),
            true,
            |_, _, _| {},
        );
        let server = rig.world.run(|| UdpSocket::bind("[::]:7").unwrap());
        for address in SERVERS {
            traffic::udp_to(&rig, address, 7).send(b"secret").unwrap();
        }
        // The second is the one that the timer repeats.
        for _ in 0..2 {
            let mut datagram = [0; 2048];
            assert_eq!((far.recv(&mut datagram).unwrap(), datagram[0]), (148, 1));
        }
        server.set_nonblocking(true).unwrap();
        assert_eq!(server.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    });
}

#[test]
fn a_path_that_silently_drops_large_packets_carries_data_from_the_start_and_gets_its_mtu() {
    with_tunnel(1420, EVERYTHING, |rig| {
        // WireGuard adds 32 bytes.
        LONGEST_DATAGRAM.store(1350 + 32, Ordering::Relaxed);
        traffic::moves_intact(rig, 2);
        let socket = traffic::udp_to(rig, SERVERS[0], 7);
        while !rig.guest.sh(&format!("ip route get {}", SERVERS[0])).contains("mtu 1340") {
            let _refused = socket.send(&[0; 1350]);
            std::thread::sleep(Duration::from_millis(200));
        }
        traffic::moves_intact(rig, 2);
    });
}

#[test]
fn each_peer_gets_its_own_ranges_and_speaks_only_for_those() {
    const OFFICE: [u8; 32] = [4; 32];
    apart(|| {
        let (rig, office) = (Rig::new(), Namespace::new());
        let endpoints =
            vec![serve(&rig, &office, OFFICE, 1420), serve(&rig, &rig.world, THEIRS, 1420)];
        let peers = peer_section(OFFICE, "10.9.0.0/16") + &peer_section(THEIRS, EVERYTHING);
        rig.plug(near_end(&rig, 1420, &peers, Endpoints::fixed(endpoints)), true, |_, _, _| {});
        let [real, false_one] = [&office, &rig.world].map(|namespace| {
            namespace.sh("ip address add 10.9.0.1 dev lo");
            namespace.run(|| UdpSocket::bind("10.9.0.1:7").unwrap())
        });
        traffic::connect(&rig, SERVERS[0]);
        let guest = traffic::udp_to(&rig, "10.9.0.1", 7);
        guest.send(b"?").unwrap();
        let (_, asker) = real.recv_from(&mut [0]).unwrap();
        false_one.send_to(b"false", asker).unwrap();
        std::thread::sleep(Duration::from_millis(200));
        real.send_to(b"real", asker).unwrap();
        assert_eq!(guest.recv(&mut [0; 9]).unwrap(), 4);
    });
}

#[test]
fn it_asks_where_a_silent_peer_is_and_tells_the_peer_when_the_host_has_moved() {
    apart(|| {
        let (rig, (sender, silent)) = (Rig::new(), channel());
        let on_silence = Box::new(move |peer| sender.send(peer).unwrap());
        let endpoints = Endpoints { on_silence, ..Endpoints::fixed(vec![at(NEIGHBOURS[0], 1)]) };
        let moved = endpoints.moved.clone();
        rig.plug(
            near_end(&rig, 1420, &peer_section(THEIRS, EVERYTHING), endpoints),
            true,
            |_, _, _| {},
        );
        traffic::udp_to(&rig, SERVERS[0], 7).send(b"?").unwrap();
        assert_eq!(silent.recv().unwrap(), 0);
        let endpoint = serve(&rig, &rig.world, THEIRS, 1420);
        *moved.lock() = Some(vec![endpoint]);
        let (mut guest, mut server) = traffic::connect(&rig, SERVERS[0]);

        // The guest only waits from here on.
        rig.host.sh("ip -4 address flush dev wire; ip address add 192.168.7.3/24 dev wire");
        *moved.lock() = Some(vec![endpoint]);
        server.write_all(b"!").and_then(|()| guest.read_exact(&mut [0])).unwrap();
    });
}
