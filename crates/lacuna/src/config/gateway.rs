//! The session that is another's gateway.

use super::{
    BootConfig, Channel, DataSize, Display, GuestConfig, Level, Net, NetworkOptions, Requirement,
    Role, SessionConfig, Start, Workload,
};

/// Tor's directory lies in its RAM.
const TOR_MEMORY: DataSize = DataSize { mib: 256 };
const IMAGE_MEMORY: DataSize = DataSize { mib: 1024 };

impl SessionConfig {
    pub fn tor_gateway(role: Role, emulate: bool) -> Self {
        let guest = GuestConfig { is_tor_gateway: true, ..GuestConfig::default() };
        Self {
            workload: Workload::Guest(guest.into()),
            role,
            memory: Some(TOR_MEMORY),
            cpus: Some(1),
            display: Some(Display::None),
            emulate,
            ..Self::default()
        }
    }

    /// `memory` is this session's level, which its gateway must have too.
    pub fn of_gateway(&self, memory: Level, mut tor_options: Vec<String>) -> Self {
        let bridges = Vec::from_iter(self.network.tor_bridge.iter().flat_map(|it| &it.0));
        if !bridges.is_empty() {
            tor_options.push("UseBridges 1".into());
        }
        if bridges.iter().any(|it| it.line.starts_with("obfs4")) {
            tor_options.push("ClientTransportPlugin obfs4 exec /bin/obfs4proxy".into());
        }
        tor_options.extend(bridges.iter().map(|it| format!("Bridge {}", it.line)));
        let net_allow = Vec::from_iter(bridges.iter().map(|it| it.address.ip().into()));
        let of_disk = self
            .require
            .iter()
            .filter(|it| it.covers(Channel::Disk))
            .map(|it| (Channel::Disk, it.level));
        let require = of_disk.chain([(Channel::Memory, memory)]).filter(|it| it.1 > Level::Exposed);
        let gateway = Self {
            start: if self.start == Start::Boot { Start::Boot } else { Start::Quickest },
            keep_in_ram: self.keep_in_ram,
            // With bridges it can reach nothing else, so no fault can show the host's network that it uses Tor.
            network: NetworkOptions {
                net_only: !net_allow.is_empty(),
                net_allow,
                ..NetworkOptions::default()
            },
            require: require
                .map(|(channel, level)| Requirement { channel: Some(channel), level })
                .collect(),
            ..Self::tor_gateway(Role::Gateway { tor_options }, self.emulate)
        };
        let Net::Gateway(image) = &self.network.net else { return gateway };
        let boot = BootConfig { image: Some(image.clone()), ..BootConfig::default() };
        Self {
            workload: Workload::Guest(GuestConfig { boot, ..GuestConfig::default() }.into()),
            memory: Some(IMAGE_MEMORY),
            scratch: self.scratch.clone(),
            ..gateway
        }
    }
}
