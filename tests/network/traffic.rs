//! What must work as on a real network, through any back end.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use crate::rig::{Rig, SERVERS, at};

pub fn listen(rig: &Rig, server: &str) -> TcpListener {
    let listener = rig.world.run(|| TcpListener::bind(at(server, 0)).unwrap());
    rustix::net::listen(&listener, 4096).unwrap();
    listener
}

/// The guest's end, then the server's.
pub fn connect(rig: &Rig, server: &str) -> (TcpStream, TcpStream) {
    let listener = listen(rig, server);
    let guest = rig.guest.run(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    (guest, listener.accept().unwrap().0)
}

fn random(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

fn read_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

fn send_all(mut stream: &TcpStream, bytes: &[u8]) {
    stream.write_all(bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
}

/// Both ways at once, over each version of IP.
pub fn moves_intact(rig: &Rig, megabytes: usize) {
    let bytes = random(megabytes * 1_000_000);
    for server in SERVERS {
        let (guest, server) = connect(rig, server);
        std::thread::scope(|scope| {
            for end in [&guest, &server] {
                scope.spawn(|| send_all(end, &bytes));
                scope.spawn(|| assert!(read_all(end) == bytes));
            }
        });
    }
}

pub fn closes_and_resets_arrive(rig: &Rig) {
    let bytes = random(3_000_000);
    for server in SERVERS {
        for is_reversed in [false, true] {
            let ends = || {
                let (guest, server) = connect(rig, server);
                if is_reversed { (server, guest) } else { (guest, server) }
            };
            let (first, second) = ends();
            send_all(&first, b"question");
            assert_eq!(read_all(&second), b"question");
            std::thread::scope(|scope| {
                scope.spawn(|| send_all(&second, &bytes));
                assert!(read_all(&first) == bytes);
            });

            let (mut first, mut second) = ends();
            first.write_all(b"last words").unwrap();
            second.peek(&mut [0]).unwrap();
            rustix::net::sockopt::set_socket_linger(&first, Some(Duration::ZERO)).unwrap();
            drop(first);
            let mut heard = Vec::new();
            assert_eq!(
                second.read_to_end(&mut heard).unwrap_err().kind(),
                ErrorKind::ConnectionReset
            );
            assert_eq!(heard, b"last words");

            let (first, mut second) = ends();
            drop(first);
            assert!(read_all(&second).is_empty());
            let error = (0..1000).find_map(|_| second.write_all(&bytes).err()).unwrap();
            assert!(matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset));
        }
    }
}

pub fn closed_ports_refuse(rig: &Rig) {
    for server in SERVERS {
        let error = rig.guest.run(|| TcpStream::connect(at(server, 9)).unwrap_err());
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        let socket = udp_to(rig, server, 9);
        socket.send(b"anyone?").unwrap();
        assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}

pub fn a_thousand_connections_work_at_once(rig: &Rig) {
    let listener = listen(rig, SERVERS[0]);
    let address = listener.local_addr().unwrap();
    let open = |_| (TcpStream::connect(address).unwrap(), listener.accept().unwrap().0);
    let pairs: Vec<_> = rig.guest.run(|| (0..1000).map(open).collect());
    let message = |index| random(20_000 + index);
    pairs.iter().enumerate().for_each(|(index, (guest, _))| send_all(guest, &message(index)));
    pairs.iter().for_each(|(_, server)| send_all(server, &read_all(server)));
    for (index, (guest, _)) in pairs.iter().enumerate() {
        assert!(read_all(guest) == message(index));
    }
}

pub fn udp_to(rig: &Rig, server: &str, port: u16) -> UdpSocket {
    rig.guest.run(|| {
        let socket = UdpSocket::bind("[::]:0").unwrap();
        socket.connect(at(server, port)).unwrap();
        socket
    })
}

pub fn datagrams_and_echoes_of_any_size_come_back(rig: &Rig) {
    let mut heard = vec![0; 1 << 16];
    for server in SERVERS {
        let far = rig.world.run(|| UdpSocket::bind(at(server, 7)).unwrap());
        let near = udp_to(rig, server, 7);
        for len in [0, 1, 1300, 1473, 9000, 65_000] {
            near.send(&random(len)).unwrap();
            let (len_there, guest) = far.recv_from(&mut heard).unwrap();
            far.send_to(&heard[..len_there], guest).unwrap();
            let len_here = near.recv(&mut heard).unwrap();
            assert!(heard[..len_here] == random(len), "{len} bytes");
        }
        rig.guest.sh(&format!(
            "for size in 56 3000; do busybox ping -c 1 -W 60 -s $size {server}; done"
        ));
    }
}
