//! Prepares what lies behind a session's network card.

pub mod bridge;
mod netlink_watcher;
mod resolver;

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, ToSocketAddrs, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_protocol::Descriptor;
use lacuna_protocol::network::{NatRanges, NetworkConfig, PublishedPort, TunnelFacts};
use rustix::fs::{OFlags, fcntl_setfl};

use self::bridge::Bridge;
pub use self::netlink_watcher::NetlinkWatcher;
use super::protection::Protection;
use crate::config::{Net, NetworkOptions, Publication};
use crate::ui::message::say;

/// A burst at a gigabit overflows the usual size while the guest has the processor.
const TUNNEL_BUFFER: usize = 4 << 20;
const PIPE_PATIENCE: Duration = Duration::from_secs(1);

/// It is ready, but has sent nothing to the network yet.
pub enum HostNetwork {
    Nat(NetlinkWatcher, Vec<Publication>),
    Tunnel(TunnelFacts),
    Bridge(Bridge),
}

impl HostNetwork {
    /// `open_tunnel` reads a wg-quick file, in the process that will have the back end.
    pub fn open(
        config: &NetworkOptions,
        protection: Option<&Protection>,
        open_tunnel: impl FnOnce(File) -> Result<TunnelFacts>,
    ) -> Result<Option<Self>> {
        Ok(Some(match &config.net {
            Net::None => return Ok(None),
            Net::Nat => {
                let ranges =
                    NatRanges { named: config.net_allow.clone(), closes_the_rest: config.net_only };
                let netlink_watcher = NetlinkWatcher::new(ranges, config.net_dns.clone());
                Self::Nat(
                    netlink_watcher.context("cannot list the host's networks")?,
                    config.publish.clone(),
                )
            }
            Net::WireGuard(path) => {
                let facts = open_tunnel_file(path).and_then(open_tunnel);
                Self::Tunnel(facts.with_context(|| path.display().to_string())?)
            }
            Net::Bridge(interface) => Self::Bridge(Bridge::attach(interface, protection)?),
        }))
    }

    /// Looks a tunnel's endpoint up, and tells the user what the guest will lack.
    pub fn connect(self) -> Result<(NetworkConfig, Option<NetlinkWatcher>)> {
        Ok(match self {
            Self::Nat(netlink_watcher, publications) => {
                if netlink_watcher.last.name_servers.is_empty() {
                    say(
                        "--net-only leaves the guest no name server to ask; --net-dns ADDRESS gives it one",
                    );
                }
                let published = publications.iter().map(publish).collect::<Result<_>>()?;
                (
                    NetworkConfig::Nat(
                        netlink_watcher.ranges(),
                        netlink_watcher.last.clone(),
                        published,
                    ),
                    Some(netlink_watcher),
                )
            }
            Self::Tunnel(facts) => (tunnel(facts)?, None),
            Self::Bridge(Bridge { port, mac, .. }) => {
                (NetworkConfig::Bridge { port: Descriptor::new(port), mac }, None)
            }
        })
    }
}

fn publish(publication: &Publication) -> Result<PublishedPort> {
    let &Publication { host, guest_port, is_udp } = publication;
    let bound = match is_udp {
        true => UdpSocket::bind(host).map(OwnedFd::from),
        false => TcpListener::bind(host).map(OwnedFd::from),
    };
    let socket =
        bound.with_context(|| format!("--publish {publication} needs another port or address"))?;
    fcntl_setfl(&socket, OFlags::NONBLOCK)?;
    Ok(PublishedPort { socket: Descriptor::new(socket), is_udp, guest_port })
}

/// A pipe is allowed, so that a password manager can supply the key. It can stay empty for ever.
fn open_tunnel_file(path: &Path) -> Result<File> {
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if !until_ready(&file, PollFlags::IN, Some(Instant::now() + PIPE_PATIENCE))? {
        say(&format!(
            "waiting for a program to write the tunnel's settings into {}",
            path.display()
        ));
        until_ready(&file, PollFlags::IN, None)?;
    }
    fcntl_setfl(&file, OFlags::empty())?;
    Ok(file)
}

fn tunnel(
    TunnelFacts { endpoint, has_name_servers, ignored }: TunnelFacts,
) -> Result<NetworkConfig> {
    const NO_ADDRESS: &str = "cannot look up the tunnel's Endpoint; check the host's own network";
    let endpoint = endpoint.to_socket_addrs().context(NO_ADDRESS)?.next().context(NO_ADDRESS)?;
    let any: IpAddr = if endpoint.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).context("cannot make the tunnel's socket")?;
    socket.set_nonblocking(true)?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, TUNNEL_BUFFER)?;
    rustix::net::sockopt::set_socket_send_buffer_size(&socket, TUNNEL_BUFFER)?;
    if !ignored.is_empty() {
        say(&format!("ignored in the tunnel's file: {}", ignored.join(", ")));
    }
    if !has_name_servers {
        say("the tunnel's file has no DNS line, so the guest cannot look up names");
    }
    Ok(NetworkConfig::Tunnel { socket: Descriptor::new(socket), endpoint })
}
