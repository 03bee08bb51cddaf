//! The network that a session is to have.

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use ipnet::IpNet;
use lacuna_net::link::NAME_SERVERS;
use serde::{Deserialize, Serialize};

use super::paths::{self, from_home};
use super::{Publication, TorBridges};

const MAX_RANGES: usize = 256;
const MAX_BRIDGES: usize = 64;
const MAX_PUBLISHED: usize = 64;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct NetworkOptions {
    /// The guest's network
    #[arg(long, value_name = Net::FORMS, default_value = "nat", value_parser = Net::parser())]
    pub net: Net,
    /// With nat, let the guest reach this range, even on the host or the local network; can be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub net_allow: Vec<IpNet>,
    /// With nat, close everything that --net-allow and --net-dns do not name
    #[arg(long, requires = "net_allow")]
    pub net_only: bool,
    /// With nat, use this name server; can be repeated [default: the ones that the host's programs ask]
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    pub net_dns: Vec<IpAddr>,
    /// With nat, lead a port of the host's to one of the guest's, on loopback unless you name an address; can be repeated
    #[arg(long, value_name = Publication::FORM)]
    pub publish: Vec<Publication>,
    /// With tor, enter Tor through this obfs4 bridge, where the network blocks it; can be repeated
    #[arg(long, value_name = "LINE")]
    pub tor_bridge: Vec<TorBridges>,
}

impl NetworkOptions {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.net == Net::Nat || self.net_allow.is_empty() && self.net_dns.is_empty(),
            "--net-allow, --net-only and --net-dns need --net nat; a tunnel's file has AllowedIPs and DNS instead"
        );
        ensure!(
            self.net_allow.len() <= MAX_RANGES,
            "--net-allow takes at most {MAX_RANGES} ranges"
        );
        ensure!(self.net == Net::Nat || self.publish.is_empty(), "--publish needs --net nat");
        ensure!(
            self.publish.len() <= MAX_PUBLISHED,
            "--publish takes at most {MAX_PUBLISHED} ports"
        );
        ensure!(self.net == Net::Tor || self.tor_bridge.is_empty(), "--tor-bridge needs --net tor");
        let bridges: usize = self.tor_bridge.iter().map(|it| it.0.len()).sum();
        ensure!(bridges <= MAX_BRIDGES, "--tor-bridge takes at most {MAX_BRIDGES} bridges");
        let most = NAME_SERVERS.len();
        ensure!(self.net_dns.len() <= most, "--net-dns takes at most {most} name servers");
        ensure!(
            !self
                .net_dns
                .iter()
                .any(|it| matches!(it, IpAddr::V6(it) if it.is_unicast_link_local())),
            "--net-dns cannot take a link-local IPv6 address; use another address of that server"
        );
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Net {
    None,
    #[default]
    Nat,
    WireGuard(#[serde(with = "paths")] PathBuf),
    Bridge(OsString),
    Tor,
    Gateway(#[serde(with = "paths")] PathBuf),
}

impl Net {
    pub const FORMS: &str = "none|nat|tor|wireguard:FILE|bridge:INTERFACE|gateway:IMAGE";

    /// Whether a second session lies between the guest and the host.
    pub fn has_gateway(&self) -> bool {
        matches!(self, Self::Tor | Self::Gateway(_))
    }

    pub fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(|text| Self::parse(&text))
    }

    pub fn parse(text: &OsStr) -> Result<Self, &'static str> {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b':');
        let kind = parts.next().unwrap_or_default().to_ascii_lowercase();
        match (&*kind, parts.next().filter(|rest| !rest.is_empty()).map(OsStr::from_bytes)) {
            (b"none", None) => Ok(Self::None),
            (b"nat", None) => Ok(Self::Nat),
            (b"wireguard", Some(file)) => Ok(Self::WireGuard(from_home(file.as_ref()))),
            (b"bridge", Some(interface)) => Ok(Self::Bridge(interface.into())),
            (b"tor", None) => Ok(Self::Tor),
            (b"gateway", Some(image)) => Ok(Self::Gateway(from_home(image.as_ref()))),
            (b"gateway", None) => Err("name the gateway's image, as in gateway:whonix.qcow2"),
            (b"wireguard", None) => Err("name a wg-quick file, as in wireguard:vpn.conf"),
            (b"bridge", None) => Err("name a wired interface, as in bridge:eth0"),
            _ => Err(
                "the networks are none, nat, tor, wireguard:FILE, bridge:INTERFACE and gateway:IMAGE",
            ),
        }
    }
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map_err(|_| "a range is an address, or as 192.168.1.0/24 or 2001:db8::/32; not a name")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kind_ignores_case_and_a_file_may_have_colons() {
        let parse = |text: &str| Net::parse(text.as_ref()).unwrap();
        assert_eq!(parse("NAT"), Net::Nat);
        assert_eq!(parse("WireGuard:My:VPN.conf"), Net::WireGuard("My:VPN.conf".into()));
        assert_eq!(parse("wireguard:~/a"), Net::WireGuard(std::env::home_dir().unwrap().join("a")));
        assert_eq!(parse("wireguard:~a"), Net::WireGuard("~a".into()));
    }
}
