//! What the warden tells the monitor of a session's network.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Descriptor;

#[derive(Serialize, Deserialize)]
pub enum NetworkConfig {
    Nat(NatRanges, HostNetworks, Vec<PublishedPort>),
    /// WireGuard, with the keys from the file of [`MonitorCommand::OpenTunnel`](crate::MonitorCommand::OpenTunnel).
    Tunnel {
        socket: Descriptor,
        /// One for each peer.
        endpoints: Vec<SocketAddr>,
    },
    /// The warden has attached this port of `lacuna_net` to the kernel module's session.
    Bridge {
        port: Descriptor,
        mac: [u8; 6],
    },
    /// A byte stream to the monitor at the other end of the cable between a session and its gateway. It does not block.
    Linked(LinkEnd, Descriptor),
    /// Under `--emulate`: a byte stream to the back end, which runs on the real host.
    Relay(Descriptor),
    /// A card without a cable, as a checkpoint's guest has with `--net none`.
    Unplugged,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkEnd {
    BehindTor,
    /// The gateway is the user's own, and gets the guest's frames as they are.
    BehindImage,
    Gateway,
}

/// A socket of the host's that leads to a port of the guest's. It is bound, and does not block.
#[derive(Serialize, Deserialize)]
pub struct PublishedPort {
    pub socket: Descriptor,
    pub is_udp: bool,
    pub guest_port: u16,
}

/// The address ranges that the user has opened to a guest behind NAT.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NatRanges {
    /// They are open even if they are the host's own, or private.
    pub named: Vec<IpNet>,
    pub closes_the_rest: bool,
}

#[derive(Serialize, Deserialize)]
pub enum NetworkUpdate {
    /// For NAT.
    HostNetworks(HostNetworks),
    /// For a tunnel, whenever the host or a peer has moved.
    Endpoints(Vec<SocketAddr>),
}

/// The host's own networks and name servers. They change as the host moves from one network to another.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostNetworks {
    /// The networks of the host's interfaces, which can be public ones.
    pub networks: Vec<IpNet>,
    /// The guest may reach them on their DNS port.
    pub name_servers: Vec<NameServer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameServer {
    pub address: IpAddr,
    /// The interface of a link-local one, which serde would drop from a `SocketAddr`.
    pub scope: u32,
}

impl NameServer {
    pub const PORT: u16 = 53;

    pub fn socket_address(self) -> SocketAddr {
        match self.address {
            IpAddr::V4(address) => (address, Self::PORT).into(),
            IpAddr::V6(address) => SocketAddrV6::new(address, Self::PORT, 0, self.scope).into(),
        }
    }
}

impl From<IpAddr> for NameServer {
    fn from(address: IpAddr) -> Self {
        Self { address, scope: 0 }
    }
}

/// What the warden needs of a wg-quick file. It never sees the keys.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TunnelFacts {
    /// For each peer, a name or an address, and a port.
    pub endpoints: Vec<(String, u16)>,
    pub has_name_servers: bool,
    /// The settings that have no effect here.
    pub ignored: Vec<String>,
}
