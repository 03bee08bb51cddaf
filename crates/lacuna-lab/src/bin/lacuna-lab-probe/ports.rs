//! The rules of `lacuna_net` on `eth0`, and the cost of its cipher.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use lacuna_channel::CipherContext;
use rustix::io::{Errno, Result};

use crate::rules::joined;
use crate::session::{OPENS, SEALS, Seal, Session};

const ATTACH_PORT: u64 = 0xc014_e740;
const SEND_FRAME: u64 = 0x4028_e741;
const RECEIVE_FRAME: u64 = 0xc028_e742;
const IPV4: [u8; 2] = [0x08, 0];
const IPV6: [u8; 2] = [0x86, 0xdd];
const ARP: [u8; 2] = [0x08, 0x06];

#[repr(C)]
struct NewPort(i32, u32, u32, [u8; 6], u16);

fn attach(session: &Session, port: impl AsFd, interface: u32) -> Result<[u8; 6]> {
    let mut order = NewPort(port.as_fd().as_raw_fd(), interface, 0, [0; 6], 0);
    session.call(ATTACH_PORT, (&raw mut order).expose_provenance() as u64).map(|_| order.3)
}

pub fn a_port_sends_only_from_its_own_address() {
    let eth0 = fs::read_to_string("/sys/class/net/eth0/ifindex").unwrap().trim().parse().unwrap();
    let port = || File::open("/dev/lacuna-net").unwrap();
    let (session, ours) = (joined(), port());
    let [sealer, opener] = [SEALS, OPENS].map(|way| session.create_context(&[7; 32], way).unwrap());
    let send = |parts: &[&[u8]]| {
        let mut frame = [&[&[0xff; 6][..]], parts].concat().concat();
        let seal = session.apply(sealer, &mut frame, Seal::default()).unwrap();
        session.pass(SEND_FRAME, opener, &mut frame, seal).err()
    };
    assert_eq!(send(&[&[2; 60]]), Some(Errno::NODEV));
    assert_eq!(attach(session, File::open("/dev/null").unwrap(), eth0), Err(Errno::INVAL));
    assert_eq!(attach(session, &ours, 1), Err(Errno::MEDIUMTYPE));
    assert_eq!(attach(session, &ours, 9999), Err(Errno::NODEV));
    let own = attach(session, &ours, eth0).unwrap();
    assert_eq!(attach(session, port(), eth0), Err(Errno::EXIST));

    let outsider = Session::create(0).unwrap();
    assert_eq!(attach(&outsider, &ours, eth0), Err(Errno::EXIST));
    let others = attach(&outsider, port(), eth0).unwrap();
    assert_ne!(own, others);
    for request in [SEND_FRAME, RECEIVE_FRAME] {
        assert_eq!(
            outsider.pass(request, 0, &mut [0; 60], Seal::default()).err(),
            Some(Errno::PERM)
        );
    }

    let arp = |sender: &[u8]| send(&[&own, &ARP, &[0, 1, 8, 0, 6, 4, 0, 1], sender, &[0; 14]]);
    assert_eq!([arp(&own), arp(&others)], [None, Some(Errno::ACCESS)]);
    for (next, extension) in [(58, &[][..]), (60, &[58, 0, 1, 4, 0, 0, 0, 0])] {
        let advertise = |target: &[u8]| {
            let header = [0x60, 0, 0, 0, 0, 40, next, 255];
            send(&[&own, &IPV6, &header, &[0; 32], extension, &[136], &[0; 23], &[2, 1], target])
        };
        assert_eq!([advertise(&own), advertise(&others)], [None, Some(Errno::ACCESS)]);
    }
    assert_eq!(send(&[&others, &IPV4, &[0; 46]]), Some(Errno::ACCESS));
    assert_eq!(send(&[&own, &[0x81, 0], &[0; 46]]), Some(Errno::ACCESS));
    assert_eq!(send(&[&own]), Some(Errno::INVAL));
    assert_eq!(send(&[&own, &IPV4, &[0; 1501]]), Some(Errno::MSGSIZE));
    let uncut = |protocol: u8, size: u16| {
        let ip = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol];
        send(&[&own, &IPV4, &ip, &[0; 22], &[0x50], &[0; 3000], &size.to_ne_bytes()])
    };
    assert_eq!(uncut(6, 1460), None);
    assert_eq!([uncut(17, 1460), uncut(6, 1461), uncut(6, 1)], [Some(Errno::MSGSIZE); 3]);
    for len in (0..=1500).step_by(3) {
        assert!(matches!(send(&[&own, &IPV4, &vec![0; len]]), None | Some(Errno::NOBUFS)));
    }
    let forged = session.pass(SEND_FRAME, opener, &mut [0; 60], Seal::default());
    assert_eq!(forged.err(), Some(Errno::BADMSG));
}

/// In microseconds for a full frame: the monitor's pass, and the kernel's with its system call.
pub fn print_cipher_time() {
    const FRAMES: u32 = 2000;
    let (session, mut frame) = (joined(), [0; 1514]);
    let share = |key: &_| Ok(session.create_context(key, OPENS)?);
    let (mut sealer, opener) = CipherContext::generate_shared(share).unwrap();
    let start = Instant::now();
    for _ in 0..FRAMES {
        let lacuna_channel::Seal { counter, tag } = sealer.seal(&mut frame).unwrap();
        session.apply(opener, &mut frame, Seal { counter, tag }).unwrap();
    }
    println!("{}", (start.elapsed() / FRAMES).as_secs_f64() * 1e6);
}
