use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;

use lacuna_net::nat;
use lacuna_protocol::Descriptor;
use lacuna_protocol::network::PublishedPort;

use crate::namespace::apart;
use crate::nat::AS_UNDER_QEMU;
use crate::rig::{Rig, SERVERS};
use crate::traffic;

const HOSTS_PORT: &str = "127.0.0.1:8080";
const GUESTS_PORT: &str = "0.0.0.0:80";

/// That port is published for both protocols.
fn with_ports(case: impl FnOnce(&Rig)) {
    apart(|| {
        let rig = Rig::new();
        let sockets: [(OwnedFd, bool); 2] = rig.host.run(|| {
            let (tcp, udp) = (TcpListener::bind(HOSTS_PORT), UdpSocket::bind(HOSTS_PORT));
            [(tcp.unwrap().into(), false), (udp.unwrap().into(), true)]
        });
        let ports = sockets.map(|(socket, is_udp)| {
            rustix::io::ioctl_fionbio(&socket, true).unwrap();
            PublishedPort { socket: Descriptor::new(socket), is_udp, guest_port: 80 }
        });
        rig.plug(nat::start(Rig::reach(), ports.into()).unwrap(), true, |_, _, _| {});
        case(&rig);
    });
}

fn connect(rig: &Rig) -> TcpStream {
    rig.host.run(|| TcpStream::connect(HOSTS_PORT).unwrap())
}

#[test]
fn clients_reach_the_guests_server_and_are_refused_while_it_has_none() {
    with_ports(|rig| {
        assert_eq!(connect(rig).read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        let server = rig.guest.run(|| TcpListener::bind(GUESTS_PORT).unwrap());
        std::thread::spawn(move || {
            for client in server.incoming().map(Result::unwrap) {
                assert_eq!(client.peer_addr().unwrap().ip().to_string(), "10.213.77.1");
                std::thread::spawn(move || std::io::copy(&mut &client, &mut &client).unwrap());
            }
        });
        let clients = Vec::from_iter((0..100).map(|_| connect(rig)));
        for (index, mut client) in clients.iter().enumerate() {
            let len = if index == 0 { 8 << 20 } else { index };
            let (sent, mut echoed) =
                (Vec::from_iter((0..len).map(|_| fastrand::u8(..))), Vec::new());
            std::thread::scope(|scope| {
                let (mut writer, sent) = (client, &sent);
                scope.spawn(move || {
                    writer.write_all(sent).and(writer.shutdown(Shutdown::Write)).unwrap()
                });
                client.read_to_end(&mut echoed).unwrap();
            });
            assert!(echoed == sent, "client {index}");
        }
    });
}

#[test]
fn each_client_of_a_udp_port_gets_its_own_answers_also_from_a_guest_with_a_fixed_address() {
    with_ports(|rig| {
        rig.guest.sh(AS_UNDER_QEMU);
        traffic::connect(rig, SERVERS[0]);
        let server = rig.guest.run(|| UdpSocket::bind(GUESTS_PORT).unwrap());
        let clients = [(); 2].map(|()| rig.host.run(|| UdpSocket::bind("127.0.0.1:0").unwrap()));
        let mut room = [0; 9000];
        let mut ask = |client: &UdpSocket, len: usize| -> SocketAddr {
            client.send_to(&vec![7; len], HOSTS_PORT).unwrap();
            let (arrived, sender) = server.recv_from(&mut room).unwrap();
            server.send_to(&room[..arrived], sender).unwrap();
            assert_eq!(client.recv_from(&mut room).unwrap(), (len, HOSTS_PORT.parse().unwrap()));
            sender
        };
        let first = ask(&clients[0], 1);
        assert_ne!(ask(&clients[1], 8000), first);
        assert_eq!(ask(&clients[0], 2), first);
    });
}
