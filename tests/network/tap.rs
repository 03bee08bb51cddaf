//! The kernel's virtual network cards. A tap has the same offloads as virtio-net.
#![expect(unsafe_code, reason = "their ioctls have no safe wrappers")]

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::num::NonZeroU16;
use std::os::fd::AsRawFd;
use std::time::Instant;

use lacuna_net::{GuestOffloads, MAX_FRAME, NetworkBackend, Offload, PartialChecksum};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::namespace::Namespace;

const HEADER: usize = 10;

/// `flags` are `IFF_TAP` or `IFF_TUN`, and any others.
pub fn open(namespace: &Namespace, name: &str, flags: i32) -> File {
    let file =
        namespace.run(|| File::options().read(true).write(true).open("/dev/net/tun").unwrap());
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[libc::IFNAMSIZ..][..4].copy_from_slice(&(flags | libc::IFF_NO_PI).to_le_bytes());
    // SAFETY: the request is as large as the ioctl reads and writes.
    assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) }, 0);
    file
}

/// Makes `eth0`, and serves it for ever. `meddle` sees each frame of the guest's first.
pub fn plug(
    guest: &Namespace,
    mut network: Box<dyn NetworkBackend>,
    has_offloads: bool,
    mut meddle: impl FnMut(&mut dyn NetworkBackend, &[u8], Offload) + Send + 'static,
) {
    let mut tap = open(guest, "eth0", libc::IFF_TAP | libc::IFF_VNET_HDR);
    let offloads =
        if has_offloads { libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 } else { 0 };
    // SAFETY: this ioctl takes a number.
    let status = unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, u64::from(offloads)) };
    assert_eq!(status, 0);
    rustix::io::ioctl_fionbio(&tap, true).unwrap();
    let [checksums, ipv4_segments, ipv6_segments] = [has_offloads; 3];
    network.restart(GuestOffloads { checksums, ipv4_segments, ipv6_segments });
    let mut bytes = vec![0; HEADER + MAX_FRAME];
    std::thread::spawn(move || {
        loop {
            for _ in 0..256 {
                let Ok(len) = tap.read(&mut bytes) else { break };
                let (header, frame) = bytes[..len].split_at_mut(HEADER);
                meddle(&mut *network, frame, parse(header));
                network.transmit(frame, parse(header), Instant::now());
            }
            let due = network.service(Instant::now());
            while let Some((frame, offload)) = network.receive() {
                assert!(has_offloads || offload.checksum.is_none() && frame.len() <= 1514);
                let header = header(frame, offload);
                let _lost = tap.write_vectored(&[&header[..], frame].map(IoSlice::new));
            }
            let left = due.map(|due| due.saturating_duration_since(Instant::now()));
            let source = network.source();
            let mut sources =
                [PollFd::new(&tap, PollFlags::IN), PollFd::new(&source, PollFlags::IN)];
            let _ = poll(&mut sources, left.map(|left| Timespec::try_from(left).unwrap()).as_ref());
        }
    });
}

fn parse(header: &[u8]) -> Offload {
    let word = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
    Offload {
        checksum: (header[0] & 1 != 0).then(|| PartialChecksum { start: word(6), offset: word(8) }),
        segment_size: NonZeroU16::new(word(4)),
    }
}

fn header(frame: &[u8], Offload { checksum, segment_size }: Offload) -> Vec<u8> {
    let kind = segment_size.map_or(0, |_| if frame[12] == 0x08 { 1 } else { 4 });
    let [start, offset] = checksum.map_or([0; 2], |it| [it.start, it.offset]);
    let words = [
        u16::from(checksum.is_some()) | kind << 8,
        0,
        segment_size.map_or(0, NonZeroU16::get),
        start,
        offset,
    ];
    words.map(u16::to_le_bytes).concat()
}
