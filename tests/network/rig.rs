//! A guest behind a host, and a world that is the host's router, its neighbour and every server.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use lacuna_net::nat::{self, NatPolicy};
use lacuna_net::{NetworkBackend, Offload};
use lacuna_protocol::network::HostNetworks;

use crate::namespace::Namespace;
use crate::tap;

pub const SERVERS: [&str; 2] = ["203.0.113.1", "2001:db8:5::1"];
pub const NEIGHBOURS: [&str; 2] = ["192.168.7.1", "2001:db8:7::1"];
pub const HOST: [&str; 2] = ["192.168.7.2", "2001:db8:7::2"];

pub fn at(address: &str, port: u16) -> SocketAddr {
    SocketAddr::new(address.parse::<IpAddr>().unwrap(), port)
}

pub struct Rig {
    pub guest: Namespace,
    pub host: Namespace,
    pub world: Namespace,
    /// Of the frames between the host and the world.
    pub percent_lost: Arc<AtomicU8>,
}

impl Rig {
    pub fn new() -> Self {
        let [guest, host, world] = [(); 3].map(|()| Namespace::new());
        let percent_lost = Arc::<AtomicU8>::default();
        let [near, far] = [&host, &world].map(|it| Arc::new(tap::open(it, "wire", libc::IFF_TAP)));
        for (from, to) in [(near.clone(), far.clone()), (far, near)] {
            let percent_lost = percent_lost.clone();
            std::thread::spawn(move || relay(&from, &to, &percent_lost));
        }
        for (namespace, [ipv4, ipv6]) in [(&host, HOST), (&world, NEIGHBOURS)] {
            namespace.sh(&format!(
                "ip address add {ipv4}/24 dev wire; ip address add {ipv6}/64 dev wire; ip link set wire up"
            ));
        }
        for (router, server) in NEIGHBOURS.iter().zip(SERVERS) {
            host.sh(&format!("ip route add default via {router}"));
            world.sh(&format!("ip address add {server} dev lo"));
        }
        host.sh("echo 0 0 >/proc/sys/net/ipv4/ping_group_range");
        Self { guest, host, world, percent_lost }
    }

    pub fn reach() -> NatPolicy {
        let networks = vec!["192.168.7.0/24".parse().unwrap(), "2001:db8:7::/64".parse().unwrap()];
        let name_servers = vec![at(NEIGHBOURS[0], 53).ip().into()];
        let host_networks = Arc::new(HostNetworks { networks, name_servers }.into());
        NatPolicy { host_networks, ..NatPolicy::default() }
    }

    pub fn with_nat(reach: NatPolicy, has_offloads: bool) -> Self {
        let rig = Self::new();
        rig.plug(nat::start(reach, Vec::new()).unwrap(), has_offloads, |_, _, _| {});
        rig
    }

    /// The guest then configures itself, with busybox's DHCP client and the kernel's own for IPv6.
    pub fn plug(
        &self,
        network: Box<dyn NetworkBackend>,
        has_offloads: bool,
        meddle: impl FnMut(&mut dyn NetworkBackend, &[u8], Offload) + Send + 'static,
    ) {
        self.host.run(|| tap::plug(&self.guest, network, has_offloads, meddle));
        self.guest.sh("ip link set eth0 up");
        let lease = self.lease();
        self.guest.sh(&format!(
            "{lease}; ip address add $ip/$mask dev eth0; ip route add default via $router
            until ip -6 route | grep -q default && ip -6 address | grep -q global; do sleep 0.1; done"
        ));
    }

    /// As a shell's assignments.
    pub fn lease(&self) -> String {
        // Like systemd's, its identifier is not its MAC address.
        let client = "busybox udhcpc -i eth0 -fnq -O mtu -s $script -x 0x3d:ff010203040506";
        let script = r#"script=$(mktemp); printf '#!/bin/sh\n[ $1 != bound ] || env' >$script; chmod +x $script"#;
        self.guest.sh(&format!(
            r#"{script}; {client} | sed -nE "s/^(ip|mask|router|dns|mtu)=(.*)/\1='\2'/p" | sort | paste -sd ' '; rm $script"#
        ))
    }

    /// Answers every question with the first of [`SERVERS`].
    pub fn serve_names(&self, address: &str) {
        let socket = self.world.run(|| UdpSocket::bind(at(address, 53)).unwrap());
        std::thread::spawn(move || {
            let mut message = [0; 512];
            while let Ok((len, asker)) = socket.recv_from(&mut message) {
                message[2..8].copy_from_slice(&[0x81, 0x80, 0, 1, 0, 1]);
                let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 203, 0, 113, 1];
                socket.send_to(&[&message[..len], &record].concat(), asker).unwrap();
            }
        });
    }

    pub fn assert_resolves_through(&self, server: &str) {
        let answer = self.guest.sh(&format!("busybox nslookup -type=a server.test {server}"));
        assert!(answer.ends_with(SERVERS[0]), "{answer}");
    }
}

fn relay(mut from: &File, mut to: &File, percent_lost: &AtomicU8) {
    let (mut frame, mut random) = ([0; 2048], fastrand::Rng::with_seed(1));
    while let Ok(len) = from.read(&mut frame) {
        if random.u8(..100) >= percent_lost.load(Ordering::Relaxed) {
            let _lost = to.write(&frame[..len]);
        }
    }
}
