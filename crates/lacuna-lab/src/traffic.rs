//! Servers, and the clients that check and time a network against them. The two ends may be in
//! different machines.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// It closes its direction after the client has.
pub const ECHO: u16 = 7;
const CLOSED: u16 = 9;
const SINK: u16 = 5001;
/// It sends pieces of the size that the client names.
const SOURCE: u16 = 5002;
const RESET: u16 = 5003;
const PIECE: usize = 50_000;

pub fn allow_many_files() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
}

/// Starts threads that serve for ever: TCP on every address, and UDP on these.
pub fn serve(addresses: &[IpAddr]) {
    allow_many_files();
    listen(ECHO, |stream| {
        let mut piece = vec![0; PIECE];
        while let len @ 1.. = (&*stream).read(&mut piece)? {
            (&*stream).write_all(&piece[..len])?;
        }
        Ok(())
    });
    listen(SINK, |mut stream| {
        let mut piece = vec![0; 1 << 18];
        while stream.read(&mut piece)? > 0 {}
        Ok(())
    });
    listen(SOURCE, |mut stream| {
        let mut size = [0; size_of::<usize>()];
        stream.read_exact(&mut size)?;
        let piece = vec![7; usize::from_le_bytes(size)];
        loop {
            stream.write_all(&piece)?;
        }
    });
    listen(RESET, |mut stream| {
        stream.read_exact(&mut [0])?;
        Ok(rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO))?)
    });
    for &address in addresses {
        let (socket, mut bytes) = (UdpSocket::bind((address, ECHO)).unwrap(), vec![0; 1 << 16]);
        thread::spawn(move || {
            while let Ok((len, sender)) = socket.recv_from(&mut bytes) {
                let _lost = socket.send_to(&bytes[..len], sender);
            }
        });
    }
}

fn listen(port: u16, answer: fn(&TcpStream) -> io::Result<()>) {
    let listener = TcpListener::bind(("::", port)).unwrap();
    rustix::net::listen(&listener, 4096).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || answer(&stream));
        }
    });
}

fn connect(server: IpAddr, port: u16) -> TcpStream {
    TcpStream::connect((server, port)).unwrap()
}

fn piece(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Both ways at once. The last of it comes back over a half-closed connection.
pub fn moves_intact(server: IpAddr, megabytes: usize) {
    let mut stream = &connect(server, ECHO);
    let pieces = || (0..megabytes * 1_000_000 / PIECE).map(|index| piece(index, PIECE));
    thread::scope(|scope| {
        scope.spawn(move || {
            pieces().for_each(|piece| stream.write_all(&piece).unwrap());
            stream.shutdown(Shutdown::Write).unwrap();
        });
        let mut heard = vec![0; PIECE];
        for piece in pieces() {
            stream.read_exact(&mut heard).unwrap();
            assert!(heard == piece);
        }
        assert_eq!(stream.read(&mut heard).unwrap(), 0);
    });
}

pub fn behaves_as_a_real_network(server: IpAddr, connections: usize) {
    let refusal = TcpStream::connect((server, CLOSED)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    let mut doomed = connect(server, RESET);
    doomed.write_all(b"?").unwrap();
    assert_eq!(doomed.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

    let (socket, mut heard) = (UdpSocket::bind("[::]:0").unwrap(), [0; 5000]);
    socket.send_to(&piece(0, heard.len()), (server, ECHO)).unwrap();
    assert!(socket.recv(&mut heard).unwrap() == heard.len() && heard == *piece(0, heard.len()));

    allow_many_files();
    let streams: Vec<_> = (0..connections).map(|_| connect(server, ECHO)).collect();
    for (index, mut stream) in streams.iter().enumerate() {
        stream.write_all(&piece(index, 100)).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
    }
    for (index, mut stream) in streams.iter().enumerate() {
        let mut heard = Vec::new();
        stream.read_to_end(&mut heard).unwrap();
        assert!(heard == piece(index, 100));
    }
}

/// For three seconds: bytes a second with `send` and `receive`, in pieces of `size`, and otherwise
/// exchanges a second, on one connection with `ask` and on a new one each with `connect`.
pub fn speed(server: IpAddr, work: &str, size: usize) -> f64 {
    let (mut bytes, start) = (vec![7; size], Instant::now());
    let repeat = |step: &mut dyn FnMut() -> usize| {
        let steps = std::iter::from_fn(|| (start.elapsed().as_secs() < 3).then(&mut *step));
        steps.sum::<usize>()
    };
    let mut ask = |mut stream: &TcpStream| {
        stream.write_all(&bytes).and_then(|()| stream.read_exact(&mut bytes)).map(|()| 1).unwrap()
    };
    let count = match work {
        "send" => {
            let mut stream = connect(server, SINK);
            let sent = repeat(&mut || stream.write(&bytes).unwrap());
            stream.shutdown(Shutdown::Write).unwrap();
            assert_eq!(stream.read(&mut [0]).unwrap(), 0);
            sent
        }
        "receive" => {
            let mut stream = connect(server, SOURCE);
            stream.write_all(&size.to_le_bytes()).unwrap();
            repeat(&mut || stream.read(&mut bytes).unwrap())
        }
        "ask" => {
            let stream = connect(server, ECHO);
            repeat(&mut || ask(&stream))
        }
        "connect" => repeat(&mut || ask(&connect(server, ECHO))),
        _ => panic!("unknown work"),
    };
    count as f64 / start.elapsed().as_secs_f64()
}
