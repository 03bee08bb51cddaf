//! The far end here is boringtun too, since this kernel may have no WireGuard.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};
use boringtun::noise::{Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use lacuna_net::NetworkBackend;
use lacuna_net::tunnel::{self, TunnelConfig};
use parking_lot::Mutex;

use crate::namespace::apart;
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

/// Starts the far end, and returns the near one.
pub fn start(rig: &Rig, mtu: u16, allowed: &str) -> Box<dyn NetworkBackend> {
    let [ours, theirs, shared] =
        [OURS, public(THEIRS).to_bytes(), SHARED].map(|key| BASE64_STANDARD.encode(key));
    let file = format!(
        "[Interface]\nPrivateKey={ours}\nAddress={}\nDNS={}\nMTU={mtu}
        [Peer]\nPublicKey={theirs}\nPresharedKey={shared}\nAllowedIPs={allowed}\nEndpoint=peer.test:1",
        INSIDE.join(","),
        SERVERS.join(","),
    );
    let [near, far] = [(&rig.host, HOST[0]), (&rig.world, NEIGHBOURS[0])]
        .map(|(namespace, address)| namespace.run(|| UdpSocket::bind(at(address, 51820)).unwrap()));
    far.connect(near.local_addr().unwrap()).unwrap();
    near.set_nonblocking(true).unwrap();
    serve(rig, far, mtu);
    tunnel::start(&TunnelConfig::parse(file.as_bytes()).unwrap(), near, at(NEIGHBOURS[0], 51820))
        .unwrap()
}

fn serve(rig: &Rig, socket: UdpSocket, mtu: u16) {
    let tun = tap::open(&rig.world, "wg0", libc::IFF_TUN);
    let [ipv4, ipv6] = INSIDE;
    rig.world.sh(&format!(
        "ip link set wg0 up mtu {mtu}; ip route add {ipv4} dev wg0; ip route add {ipv6} dev wg0"
    ));
    let protocol = Mutex::new(Tunn::new(THEIRS.into(), public(OURS), Some(SHARED), None, 1, None));
    let end = Arc::new((protocol, socket, tun));
    for is_inward in [false, true] {
        let (end, mut input, mut output) = (end.clone(), [0; 2048], [0; 2048]);
        std::thread::spawn(move || {
            let (protocol, socket, tun) = &*end;
            while let Ok(len) =
                if is_inward { socket.recv(&mut input) } else { (&*tun).read(&mut input) }
            {
                let result = match is_inward {
                    true => protocol.lock().decapsulate(None, &input[..len], &mut output),
                    false => protocol.lock().encapsulate(&input[..len], &mut output),
                };
                let _lost = match result {
                    TunnResult::WriteToNetwork(datagram) => socket.send(datagram),
                    TunnResult::WriteToTunnelV4(packet, _)
                    | TunnResult::WriteToTunnelV6(packet, _) => (&*tun).write(packet),
                    _ => continue,
                };
            }
        });
    }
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
        rig.plug(tunnel::start(&settings, near, endpoint).unwrap(), true, |_, _, _| {});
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
