//! The value of `--publish`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Publication {
    pub host: SocketAddr,
    pub guest_port: u16,
    pub is_udp: bool,
}

impl Publication {
    pub const FORM: &str = "[ADDRESS:]PORT:GUEST-PORT[/udp]";

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (ports, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
        let mut parts = ports.rsplitn(3, ':');
        let mut port = || Some(NonZeroU16::from_str(parts.next()?).ok()?.get());
        let (guest_port, host_port) = (port()?, port()?);
        let address: IpAddr = match parts.next() {
            None | Some("localhost") => Ipv4Addr::LOCALHOST.into(),
            Some(address) => format!("{address}:0").parse::<SocketAddr>().ok()?.ip(),
        };
        let is_udp = protocol == "udp";
        (is_udp || protocol == "tcp").then_some(Self {
            host: (address, host_port).into(),
            guest_port,
            is_udp,
        })
    }
}

impl FromStr for Publication {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("name the host's port and the guest's, as in 8080:80, 0.0.0.0:8080:80 or [::1]:5353:53/udp")
    }
}

impl fmt::Display for Publication {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}:{}{}",
            self.host,
            self.guest_port,
            if self.is_udp { "/udp" } else { "" }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_on_loopback_unless_an_address_is_named() {
        let cases = [
            ("8080:80", "127.0.0.1:8080:80"),
            (" LocalHost:22:22/TCP", "127.0.0.1:22:22"),
            ("0.0.0.0:53:5353/udp", "0.0.0.0:53:5353/udp"),
            ("[::1]:8080:80", "[::1]:8080:80"),
        ];
        for (text, meaning) in cases {
            assert_eq!(Publication::parse(text).unwrap().to_string(), meaning);
        }
        for text in ["80", ":80:80", "0:80", "80:65536", "::1:80:80", "host:80:80", "80:80/sctp"] {
            assert!(Publication::parse(text).is_none(), "{text}");
        }
    }
}
