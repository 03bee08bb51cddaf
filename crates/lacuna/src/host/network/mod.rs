//! Prepares what lies behind a session's network card.

pub mod bridge;
mod endpoints;
mod netlink_watcher;
mod resolver;

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_net::tunnel::MAX_PEERS;
use lacuna_protocol::Descriptor;
use lacuna_protocol::network::{
    NatRanges, NetworkConfig, NetworkUpdate, PublishedPort, TunnelFacts,
};
use rustix::fs::{OFlags, fcntl_setfl};

use self::bridge::Bridge;
use self::endpoints::EndpointWatcher;
pub use self::netlink_watcher::NetlinkWatcher;
use super::image::open_file;
use super::protection::Protection;
use crate::config::{Net, NetworkOptions, Publication};
use crate::ui::message::say;

const PIPE_PATIENCE: Duration = Duration::from_secs(1);

/// It is ready, but has sent nothing to the network yet.
pub enum HostNetwork {
    Nat(NetlinkWatcher, Vec<Publication>),
    Tunnel(TunnelFacts),
    Bridge(Bridge),
}

/// Keeps a back end up to date as the host moves.
pub enum NetworkWatcher {
    Nat(NetlinkWatcher),
    Tunnel(EndpointWatcher),
}

impl NetworkWatcher {
    /// Starts a thread, which ends with the process. The result takes each peer of a tunnel's that does not answer.
    pub fn follow(
        self,
        tell: impl Fn(NetworkUpdate) + Send + 'static,
    ) -> Result<SyncSender<usize>> {
        let (sender, silent) = sync_channel(MAX_PEERS);
        std::thread::Builder::new().spawn(move || match self {
            Self::Nat(it) => it.follow(|now| tell(NetworkUpdate::HostNetworks(now))),
            Self::Tunnel(it) => it.follow(&silent, |now| tell(NetworkUpdate::Endpoints(now))),
        })?;
        Ok(sender)
    }
}

impl HostNetwork {
    /// `open_tunnel` reads a wg-quick file, in the process that will have the back end.
    pub fn open(
        config: &NetworkOptions,
        protection: Option<&Protection>,
        open_tunnel: impl FnOnce(File) -> Result<TunnelFacts>,
    ) -> Result<Option<Self>> {
        Ok(Some(match &config.net {
            Net::None | Net::Tor => return Ok(None),
            // The gateway's own session reads it.
            Net::Gateway(image) => return open_file(image).map(|_| None),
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
    pub fn connect(self, needs_names: bool) -> Result<(NetworkConfig, Option<NetworkWatcher>)> {
        Ok(match self {
            Self::Nat(netlink_watcher, publications) => {
                if needs_names && netlink_watcher.last.name_servers.is_empty() {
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
                    Some(NetworkWatcher::Nat(netlink_watcher)),
                )
            }
            Self::Tunnel(facts) => tunnel(facts)?,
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
    TunnelFacts { endpoints, has_name_servers, ignored }: TunnelFacts,
) -> Result<(NetworkConfig, Option<NetworkWatcher>)> {
    let (watcher, socket) = EndpointWatcher::new(endpoints)?;
    if !ignored.is_empty() {
        say(&format!("ignored in the tunnel's file: {}", ignored.join(", ")));
    }
    if !has_name_servers {
        say("the tunnel's file has no DNS line, so the guest cannot look up names");
    }
    let (socket, endpoints) = (Descriptor::new(socket), watcher.current.clone());
    Ok((NetworkConfig::Tunnel { socket, endpoints }, Some(NetworkWatcher::Tunnel(watcher))))
}
