//! A tap stands in for the kernel module, which the lab's tests have.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use lacuna_net::bridge::{self, BridgePort};

use crate::namespace::apart;
use crate::rig::Rig;
use crate::{tap, traffic};

struct Tap(File);

impl BridgePort for Tap {
    fn send(&mut self, frame: &mut [u8]) {
        assert!(frame.len() <= 1514);
        let _lost = self.0.write(frame);
    }

    fn receive(&mut self, room: &mut [u8]) -> Option<usize> {
        self.0.read(room).ok()
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[test]
fn the_guests_offloads_become_finished_frames() {
    apart(|| {
        let rig = Rig::new();
        let port = tap::open(&rig.world, "port", libc::IFF_TAP);
        rustix::io::ioctl_fionbio(&port, true).unwrap();
        tap::plug(&rig.guest, bridge::start(Tap(port)), true, |_, _, _| {});
        for (namespace, link, own, other) in
            [(&rig.world, "port", 1, 2), (&rig.guest, "eth0", 2, 1)]
        {
            namespace.sh(&format!(
                "ip link set {link} up; for prefix in 192.168.8. 2001:db8:8::; do
                    ip address add ${{prefix}}{own} peer ${{prefix}}{other} dev {link}
                    ip route add default via ${{prefix}}{other} dev {link} onlink
                done"
            ));
        }
        traffic::moves_intact(&rig, 20);
        traffic::closes_and_resets_arrive(&rig);
        traffic::closed_ports_refuse(&rig);
        traffic::datagrams_and_echoes_of_any_size_come_back(&rig);
    });
}
