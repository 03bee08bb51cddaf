//! Reads a wg-quick file. No error quotes it, since a key can end up on any line.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU16;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use zeroize::Zeroizing;

pub const MAX_FILE: usize = 1 << 20;
pub const MAX_PEERS: usize = 64;
/// What wg-quick chooses on Ethernet.
const USUAL_MTU: u16 = 1420;
const LEAST_IPV4_MTU: u16 = 576;
pub const LEAST_IPV6_MTU: u16 = 1280;
/// These settings would change the host's own network, choose among a phone's programs or run commands, and are ignored.
const FOR_THE_HOST: [&str; 10] = [
    "ListenPort",
    "FwMark",
    "Table",
    "SaveConfig",
    "PreUp",
    "PostUp",
    "PreDown",
    "PostDown",
    "ExcludedApplications",
    "IncludedApplications",
];

pub type Key = Zeroizing<[u8; 32]>;

/// It has no `Debug`, because of its keys.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TunnelConfig {
    pub private_key: Key,
    pub addresses: Vec<IpAddr>,
    pub name_servers: Vec<IpAddr>,
    pub mtu: u16,
    pub peers: Vec<PeerConfig>,
    /// The settings of the file that have no effect here.
    pub ignored: Vec<&'static str>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct PeerConfig {
    pub key: Key,
    pub preshared_key: Option<Key>,
    pub allowed: Vec<IpNet>,
    /// A name or an address, and a port.
    pub endpoint: (String, u16),
    pub keep_alive_seconds: Option<NonZeroU16>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TunnelConfigError {
    #[error("line {0}: {1}")]
    Line(usize, &'static str),
    #[error("{0}")]
    File(&'static str),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Section {
    #[default]
    None,
    Interface,
    Peer,
}

/// A file as far as it is read. The settings that must be there wait outside `config`, so that a lack shows.
#[derive(Default)]
struct Draft {
    section: Section,
    private_key: Option<Key>,
    mtu: Option<u16>,
    peers: Vec<PeerDraft>,
    config: TunnelConfig,
}

#[derive(Default)]
struct PeerDraft {
    key: Option<Key>,
    endpoint: Option<(String, u16)>,
    config: PeerConfig,
}

impl TunnelConfig {
    pub fn parse(file: &[u8]) -> Result<Self, TunnelConfigError> {
        use TunnelConfigError::{File, Line};
        if file.len() > MAX_FILE {
            return Err(File("it is larger than 1 MiB, so it is not a wg-quick file"));
        }
        if file.contains(&0) {
            return Err(File("it is not UTF-8 text; save it as UTF-8"));
        }
        // Each setting is ASCII, and a comment may be in any encoding.
        let text = String::from_utf8_lossy(file);
        let mut draft = Draft::default();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let line = line.split('#').next().unwrap_or_default().trim();
            draft.read(line).map_err(|cause| Line(number, cause))?;
        }
        draft.finish().map_err(File)
    }
}

impl Draft {
    fn read(&mut self, line: &str) -> Result<(), &'static str> {
        let (name, value) = line.split_once('=').unwrap_or((line, ""));
        let name: String = name.split_whitespace().collect();
        match (name.to_ascii_lowercase().as_str(), self.section) {
            _ if line.is_empty() || line.starts_with(';') => {}
            ("[interface]", _) => self.section = Section::Interface,
            ("[peer]", _) if self.peers.len() == MAX_PEERS => {
                return Err("a tunnel has at most 64 peers");
            }
            ("[peer]", _) => {
                self.section = Section::Peer;
                self.peers.push(PeerDraft::default());
            }
            (_, Section::None) => return Err("expected [Interface] or [Peer]"),
            _ if !line.contains('=') => {
                return Err("expected a setting, in the form `Name = value`");
            }
            // Generators write the settings that they have no value for.
            ("mtu" | "presharedkey" | "persistentkeepalive", _) if value.trim().is_empty() => {}
            (name, Section::Interface) => self.read_interface(name, value.trim())?,
            (name, Section::Peer) => {
                self.peers.last_mut().map_or(Ok(()), |peer| peer.read(name, value.trim()))?
            }
        }
        Ok(())
    }

    fn read_interface(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        match name {
            "privatekey" => self.private_key = Some(key(value)?),
            "address" => self.config.addresses.extend(networks(value)?.iter().map(IpNet::addr)),
            "dns" => {
                for entry in entries(value) {
                    match entry.parse() {
                        Ok(server) => self.config.name_servers.push(server),
                        Err(_) if is_name(entry) => self.ignore("search domains"),
                        Err(_) => return Err("DNS takes addresses and search domains"),
                    }
                }
            }
            "mtu" => {
                let mtu = value.parse().ok().filter(|mtu| *mtu >= LEAST_IPV4_MTU);
                self.mtu = Some(mtu.ok_or("MTU takes a number from 576 to 65535")?);
            }
            _ => {
                let known = FOR_THE_HOST.iter().find(|known| known.eq_ignore_ascii_case(name));
                self.ignore(known.ok_or("[Interface] has no such setting")?);
            }
        }
        Ok(())
    }

    fn ignore(&mut self, setting: &'static str) {
        if !self.config.ignored.contains(&setting) {
            self.config.ignored.push(setting);
        }
    }

    fn finish(mut self) -> Result<TunnelConfig, &'static str> {
        let mtu = self.mtu.unwrap_or(USUAL_MTU).min(crate::link::ETHERNET_MTU);
        if mtu < LEAST_IPV6_MTU && self.config.addresses.iter().any(IpAddr::is_ipv6) {
            return Err("an IPv6 Address needs an MTU of 1280 or more");
        }
        let private_key = self.private_key.take().ok_or("[Interface] needs a PrivateKey")?;
        self.config.addresses.first().ok_or("[Interface] needs an Address")?;
        self.peers.first().ok_or("it needs a [Peer] with a PublicKey")?;
        for PeerDraft { key, endpoint, config } in std::mem::take(&mut self.peers) {
            let key = key.ok_or("[Peer] needs a PublicKey")?;
            config.allowed.first().ok_or("[Peer] needs AllowedIPs, such as 0.0.0.0/0, ::/0")?;
            match endpoint {
                Some(endpoint) => self.config.peers.push(PeerConfig { key, endpoint, ..config }),
                // It would have to call, and the session listens on no known port.
                None => self.ignore("peers without an Endpoint"),
            }
        }
        self.config.peers.first().ok_or("[Peer] needs an Endpoint")?;
        Ok(TunnelConfig { private_key, mtu, ..self.config })
    }
}

impl PeerDraft {
    fn read(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        match name {
            "publickey" => self.key = Some(key(value)?),
            "presharedkey" => self.config.preshared_key = Some(key(value)?),
            "allowedips" => self.config.allowed.extend(networks(value)?),
            "endpoint" => {
                let advice = "Endpoint takes HOST:PORT, with an IPv6 address in square brackets";
                self.endpoint = Some(endpoint(value).ok_or(advice)?);
            }
            "persistentkeepalive" if value.eq_ignore_ascii_case("off") => {
                self.config.keep_alive_seconds = None
            }
            "persistentkeepalive" => {
                let seconds =
                    value.parse().map_err(|_| "PersistentKeepalive takes seconds, or `off`")?;
                self.config.keep_alive_seconds = NonZeroU16::new(seconds);
            }
            _ => return Err("[Peer] has no such setting"),
        }
        Ok(())
    }
}

fn key(value: &str) -> Result<Key, &'static str> {
    let mut key = Key::default();
    let is_whole = BASE64_STANDARD.decode_slice(value, &mut *key) == Ok(key.len());
    is_whole.then_some(key).ok_or("a key is 44 characters of base64, as `wg genkey` prints it")
}

fn entries(value: &str) -> impl Iterator<Item = &str> {
    value.split([',', ' ', '\t']).filter(|entry| !entry.is_empty())
}

fn networks(value: &str) -> Result<Vec<IpNet>, &'static str> {
    let network = |entry: &str| entry.parse().or_else(|_| IpAddr::from_str(entry).map(IpNet::from));
    let parsed: Result<_, _> = entries(value).map(network).collect();
    parsed.map_err(|_| "expected addresses such as 10.0.0.2/32 or fd00::2/128")
}

/// Unlike a mistyped address, it has a letter. Unlike a key, it has no `=`.
fn is_name(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_~".contains(&byte))
}

fn endpoint(value: &str) -> Option<(String, u16)> {
    let (host, port) = value.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').filter(|host| Ipv6Addr::from_str(host).is_ok())?,
        None => {
            Some(host).filter(|host| is_name(host) || std::net::Ipv4Addr::from_str(host).is_ok())?
        }
    };
    Some((host.into(), NonZeroU16::from_str(port).ok()?.get()))
}
