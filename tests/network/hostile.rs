//! A guest that damages its own real traffic, and one that floods.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use lacuna_net::nat::{self, MAX_FLOWS};
use lacuna_net::{GuestOffloads, NetworkBackend, Offload, PartialChecksum};

use crate::namespace::apart;
use crate::rig::{Rig, SERVERS, at};
use crate::{traffic, tunnel};

fn damage(random: &mut Rng, frame: &[u8], mut offload: Offload) -> (Vec<u8>, Offload) {
    let mut frame = frame.to_vec();
    let transport = if frame[12] == 0x08 { 34 } else { 54 };
    for _ in 0..random.u8(1..4) {
        let at = match random.u8(..8) {
            0 => random.usize(..frame.len().max(1)),
            1 | 2 => random.usize(..transport + 24),
            // TCP's numbers, flags, window and options.
            _ => transport + random.usize(4..32),
        };
        let value = [0, 0xff, 0x80, random.u8(..)][random.usize(..4)];
        if let Some(byte) = frame.get_mut(at) {
            *byte = if random.bool() { value } else { *byte ^ 1 << random.u8(..8) };
        }
    }
    match random.u8(..32) {
        0 => frame.truncate(random.usize(..transport + 24)),
        1 => offload.segment_size = NonZeroU16::new(random.u16(..64)),
        2 => {
            offload.checksum = Some(PartialChecksum {
                start: random.u16(..200),
                offset: random.u16(..) >> random.u8(..16),
            })
        }
        _ => {}
    }
    (frame, offload)
}

/// The seed fixes the damage, and the kernel's timing varies what it falls on.
fn survives_damage(make: impl FnOnce(&Rig) -> Box<dyn NetworkBackend>) {
    let (rig, is_hostile) = (Rig::new(), Arc::new(AtomicBool::new(false)));
    let (mut random, switch) = (Rng::with_seed(5), is_hostile.clone());
    rig.plug(make(&rig), true, move |network, frame, offload| {
        for _ in 0..if switch.load(Ordering::Relaxed) { random.u8(..24) } else { 0 } {
            let (mut frame, offload) = damage(&mut random, frame, offload);
            network.transmit(&mut frame, offload, Instant::now());
            if random.bool() {
                network.service(Instant::now());
            }
        }
    });
    let brief = Duration::from_millis(5);
    let listeners = SERVERS.map(|server| traffic::listen(&rig, server));
    is_hostile.store(true, Ordering::Relaxed);
    for (listener, server) in listeners.iter().zip(SERVERS).cycle().take(100) {
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let guest = rig.guest.run(|| TcpStream::connect_timeout(&address, 20 * brief));
        let ends: Vec<_> =
            guest.into_iter().chain(listener.incoming().map_while(Result::ok)).collect();
        for mut end in ends.iter().chain(&ends).chain(&ends) {
            end.set_read_timeout(Some(brief)).and(end.set_write_timeout(Some(brief))).unwrap();
            let _ = (end.write(&[7; 5000]), end.read(&mut [0; 5000]));
        }
        let _ = traffic::udp_to(&rig, server, 7).send(&[7; 4000]);
    }
    rig.guest
        .sh(&format!("for it in {}; do busybox ping -c 1 -W 1 $it || :; done", SERVERS.join(" ")));
    rig.lease();
    is_hostile.store(false, Ordering::Relaxed);
    traffic::moves_intact(&rig, 1);
}

#[test]
fn damaged_frames_leave_nat_working() {
    apart(|| survives_damage(|_| nat::start(Rig::reach(), Vec::new()).unwrap()));
}

#[test]
fn damaged_frames_leave_a_tunnel_working() {
    apart(|| survives_damage(|rig| tunnel::start(rig, 1420, "0.0.0.0/0, ::/0")));
}

fn frame(protocol: u8, flags_and_offset: u16, id: u16, payload: &[u8]) -> Vec<u8> {
    let len = u16::try_from(20 + payload.len()).unwrap();
    let words = [0x0800, 0x4500, len, id, flags_and_offset, 0x4000 | u16::from(protocol), 0];
    let addresses = [10, 213, 77, 2, 203, 0, 113, 1];
    [&[2; 12], words.map(u16::to_be_bytes).as_flattened(), &addresses, payload].concat()
}

fn segment(port: u16, [seq, ack]: [u32; 2], flags: u8, options: &[u8], len: usize) -> Vec<u8> {
    let size = u8::try_from(20 + options.len()).unwrap() << 2;
    let ports = [port, port].map(u16::to_be_bytes).concat();
    let numbers = [seq, ack].map(u32::to_be_bytes).concat();
    let rest = [size, flags, 0xff, 0xff, 0, 0, 0, 0];
    frame(6, 0, 0, &[&ports, &numbers, &rest[..], options, &vec![7; len]].concat())
}

#[test]
fn segments_past_the_window_are_dropped() {
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    const FIN: u8 = 0x11;
    const SCALING: [u8; 4] = [1, 3, 3, 7];
    let too_much = [0, 1, 2, 3, 4].map(|index| (1 + index * 60_000, ACK, 60_000));
    let far_after_a_fin =
        [(1, ACK, 60_000), (60_001, FIN, 5535), (65_536 + (1 << 31), ACK, 0), (1 << 31, ACK, 9)];
    apart(|| {
        let (rig, mut network) = (Rig::new(), nat::start(Rig::reach(), Vec::new()).unwrap());
        for (options, segments, window) in
            [(&SCALING[..], &too_much[..], 262_140), (&[], &far_after_a_fin, 65_535)]
        {
            let listener = traffic::listen(&rig, SERVERS[0]);
            let (port, now) = (listener.local_addr().unwrap().port(), Instant::now());
            network.restart(GuestOffloads::default());
            let mut syn = segment(port, [0, 0], SYN, options, 0);
            rig.host.run(|| network.transmit(&mut syn, Offload::default(), now));
            let ack = loop {
                network.service(now);
                if let Some((reply, _)) = network.receive().filter(|(it, _)| it[47] == SYN | ACK) {
                    break u32::from_be_bytes(reply[38..42].try_into().unwrap()).wrapping_add(1);
                }
            };
            for &(seq, flags, len) in segments {
                network.transmit(
                    &mut segment(port, [seq, ack], flags, &[], len),
                    Offload::default(),
                    now,
                );
            }
            let (mut server, mut heard) = (listener.accept().unwrap().0, Vec::new());
            server.set_nonblocking(true).unwrap();
            while heard.len() < window {
                network.service(now);
                let _unfinished = server.read_to_end(&mut heard);
            }
            assert!(heard == vec![7; window]);
        }
    });
}

fn resident_mib() -> usize {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() / 256
}

#[test]
fn floods_from_a_guest_that_never_reads_take_bounded_memory_and_sockets() {
    apart(|| {
        let rig = Rig::new();
        let _server = rig.world.run(|| UdpSocket::bind(at(SERVERS[0], 7)).unwrap());
        let sockets = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let mut network = nat::start(Rig::reach(), Vec::new()).unwrap();
        network.restart(GuestOffloads::default());
        let before = (resident_mib(), sockets());
        rig.host.run(|| {
            for port in 1..3 * u16::try_from(MAX_FLOWS).unwrap() {
                let [high, low] = port.to_be_bytes();
                let syn = [high, low, 0, 7, 0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x02, 1, 0, 0, 0, 0, 0];
                let stray = [&syn[..13], &[0x10], &syn[14..]].concat();
                for mut frame in [
                    frame(17, 0, 0, &[high, low, 0, 7, 0, 8, 0, 0]),
                    frame(6, 0, 0, &stray),
                    frame(6, 0, 0, &[&syn[..], &[0; 30_000]].concat()),
                    frame(17, 0x2000, port, &[0; 30_000]),
                ] {
                    network.transmit(&mut frame, Offload::default(), Instant::now());
                }
            }
        });
        assert_eq!(sockets() - before.1, MAX_FLOWS);
        assert!(resident_mib() - before.0 < 16, "{} MiB became {}", before.0, resident_mib());
        let waiting: usize = std::iter::from_fn(|| network.receive().map(|(it, _)| it.len())).sum();
        assert!((1..1 << 20).contains(&waiting));
    });
}

#[test]
fn idle_datagram_flows_end() {
    apart(|| {
        let (rig, mut network) = (Rig::new(), nat::start(Rig::reach(), Vec::new()).unwrap());
        let _server = rig.world.run(|| UdpSocket::bind(at(SERVERS[0], 7)).unwrap());
        let (start, mut datagram) = (Instant::now(), frame(17, 0, 0, &[0, 9, 0, 7, 0, 8, 0, 0]));
        rig.host.run(|| network.transmit(&mut datagram, Offload::default(), start));
        let due = network.service(start).unwrap();
        assert_eq!(
            (due - start, &*rig.host.sh("ss -uanH | wc -l")),
            (Duration::from_secs(180), "1")
        );
        assert_eq!((network.service(due), &*rig.host.sh("ss -uanH | wc -l")), (None, "0"));
    });
}
