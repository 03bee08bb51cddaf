//! Makes the back end of a session's network card.

mod counted;
mod gateway_link;
mod port;

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use lacuna_erase::PrivateMemory;
use lacuna_net::nat::{self, NatPolicy};
use lacuna_net::tunnel::{self, Endpoints, MAX_FILE, TunnelConfig};
use lacuna_net::{NetworkBackend, bridge, relay, tor};
use lacuna_protocol::guest::random_mac;
use lacuna_protocol::network::{HostNetworks, LinkEnd, NetworkConfig, NetworkUpdate, TunnelFacts};
use lacuna_protocol::{MonitorLink, ProcessEvent};
use parking_lot::{Mutex, RwLock};

pub(crate) use self::counted::Counted;
use self::gateway_link::GatewayLink;
use self::port::KernelPort;
use crate::absent::NoCable;

/// What the warden has sent of the network so far.
#[derive(Default)]
pub struct NetworkSetup {
    tunnel: Option<TunnelConfig>,
    host_networks: Arc<RwLock<HostNetworks>>,
    endpoints: Arc<Mutex<Option<Vec<SocketAddr>>>>,
}

impl NetworkSetup {
    pub fn open_tunnel(&mut self, file: File) -> Result<TunnelFacts, String> {
        let mut bytes = Vec::new();
        file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes).map_err(|it| it.to_string())?;
        let settings =
            self.tunnel.insert(TunnelConfig::parse(&bytes).map_err(|it| it.to_string())?);
        Ok(TunnelFacts {
            endpoints: settings.peers.iter().map(|it| it.endpoint.clone()).collect(),
            has_name_servers: !settings.name_servers.is_empty(),
            ignored: settings.ignored.iter().map(ToString::to_string).collect(),
        })
    }

    pub fn move_to(&self, update: NetworkUpdate) {
        match update {
            NetworkUpdate::HostNetworks(now) => *self.host_networks.write() = now,
            NetworkUpdate::Endpoints(now) => *self.endpoints.lock() = Some(now),
        }
    }

    /// Starts any back end but a bridge, which needs the session's memory.
    pub fn start(
        &mut self,
        config: NetworkConfig,
        link: &Arc<MonitorLink>,
    ) -> Result<Box<dyn NetworkBackend>> {
        Ok(match config {
            NetworkConfig::Nat(ranges, host_networks, published) => {
                self.move_to(NetworkUpdate::HostNetworks(host_networks));
                nat::start(
                    NatPolicy { ranges, host_networks: self.host_networks.clone() },
                    published,
                )?
            }
            NetworkConfig::Tunnel { socket, endpoints: first } => {
                let settings = self.tunnel.take().context("the warden gave no tunnel's file")?;
                let link = link.clone();
                let on_silence =
                    Box::new(move |peer| drop(link.send(&ProcessEvent::PeerIsSilent(peer))));
                let endpoints = Endpoints { first, moved: self.endpoints.clone(), on_silence };
                tunnel::start(&settings, OwnedFd::from(socket.into_file()?).into(), endpoints)?
            }
            NetworkConfig::Linked(end, stream) => {
                let port = GatewayLink::connect(
                    stream.into_file()?,
                    end == LinkEnd::Gateway,
                    link.as_fd(),
                );
                let port = port.context("the gateway has not started")?;
                if end == LinkEnd::BehindTor { tor::start(port) } else { bridge::start(port) }
            }
            NetworkConfig::Relay(stream) => relay::start(stream.into_file()?),
            NetworkConfig::Unplugged => Box::new(NoCable::new()?),
            NetworkConfig::Bridge { .. } => bail!("a bridge needs the kernel modules"),
        })
    }

    /// Returns the back end, and the card's MAC address.
    pub(crate) fn start_for_card(
        &mut self,
        config: NetworkConfig,
        memory: &'static PrivateMemory,
        link: &Arc<MonitorLink>,
    ) -> Result<(Box<dyn NetworkBackend>, [u8; 6])> {
        if let NetworkConfig::Bridge { port, mac } = config {
            let port = KernelPort::new(memory, port.into_file()?, link.clone())?;
            return Ok((bridge::start(port), mac));
        }
        Ok((self.start(config, link)?, random_mac()?))
    }
}
