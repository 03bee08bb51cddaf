//! Sets the guest's interfaces up.

use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::sync::mpsc::channel;
use std::time::Duration;

use lacuna_guest::layout::DriverGroup;
use nix::libc::IFLA_MTU;

use super::dhcp::{self, DhcpClient, DhcpMessage};
use super::{KIT, drivers, replace};
use crate::netlink::{self, attribute};

const CARD: &str = "eth0";
const LOOPBACK: u32 = 1;
/// The program starts without a lease if none has come by then.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn start(has_network: bool) -> io::Result<()> {
    netlink::send(&netlink::link(LOOPBACK, Some(true), &[]))?;
    if !has_network || !drivers::load(KIT, DriverGroup::Network)? {
        return Ok(());
    }
    let read = |name| fs::read_to_string(format!("/sys/class/net/{CARD}/{name}"));
    let index = read("ifindex")?.trim().parse().map_err(io::Error::other)?;
    let [_, _, mac @ ..] = u64::from_str_radix(&read("address")?.trim().replace(':', ""), 16)
        .map_err(io::Error::other)?
        .to_be_bytes();
    netlink::send(&netlink::link(index, Some(true), &[]))?;
    let (client, (leased, first_lease)) = (DhcpClient::new(CARD, mac)?, channel());
    crate::start(move || {
        loop {
            let Some(lease) = client.take_lease() else { continue };
            apply(index, &lease)?;
            let _ = leased.send(());
            let seconds = lease.option(dhcp::LEASE_TIME).and_then(<[u8]>::first_chunk);
            let seconds = seconds.map_or(3600, |it| u32::from_be_bytes(*it));
            std::thread::sleep(Duration::from_secs((seconds / 2).max(10).into()));
        }
    });
    let _late = first_lease.recv_timeout(PATIENCE);
    Ok(())
}

fn apply(index: u32, lease: &DhcpMessage) -> io::Result<()> {
    if let Some(&[high, low]) = lease.option(dhcp::MTU) {
        let mtu = attribute(IFLA_MTU, &[low, high, 0, 0]);
        netlink::send(&netlink::link(index, Some(true), &mtu))?;
    }
    let prefix: u32 =
        lease.option(dhcp::MASK).unwrap_or(&[0xff; 3]).iter().map(|it| it.count_ones()).sum();
    netlink::send(&netlink::address(index, lease.yiaddr, prefix.to_le_bytes()[0]))?;
    if let Some(router) = lease.option(dhcp::ROUTER).and_then(<[u8]>::first_chunk) {
        netlink::send(&netlink::default_route(*router))?;
    }
    let servers = lease.option(dhcp::NAME_SERVERS).unwrap_or_default().as_chunks::<4>().0;
    let lines = servers.iter().map(|it| format!("nameserver {}\n", Ipv4Addr::from(*it)));
    replace("/etc/resolv.conf", &lines.collect::<String>())
}
