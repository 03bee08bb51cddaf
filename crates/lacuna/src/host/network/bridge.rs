//! Gets a port of `lacuna_net` on one of the host's interfaces, or says why there is none.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lacuna_erase::module::network::{self, DEVICE, ResidueRisk};
use nix::net::if_::{if_indextoname, if_nametoindex};
use rustix::io::Errno;

use crate::host::protection::Protection;
use crate::host::{driver_of, modules, read};

const INSTEAD: &str = "use --net wireguard:FILE or --net nat";

pub struct Bridge {
    pub port: File,
    pub mac: [u8; 6],
    pub card: BridgedCard,
}

/// What a bridge's level depends on.
#[derive(Clone)]
pub struct BridgedCard {
    pub name: String,
    pub driver: String,
    pub doubts: Vec<ResidueRisk>,
    /// e1000e then copies a small frame, and leaves the original in its ring.
    pub copies_small_frames: bool,
}

impl Bridge {
    /// The session keeps the port until it ends.
    pub fn attach(interface: &OsStr, protection: Option<&Protection>) -> Result<Self> {
        let missing =
            |_| anyhow!("there is no interface {}; `ip link` lists them", interface.display());
        let index = if_nametoindex(interface).map_err(missing)?;
        // sysfs does not know an interface's alternative names.
        let name = if_indextoname(index).map_err(missing)?.to_string_lossy().into_owned();
        let folder = Path::new("/sys/class/net").join(&name);
        ensure!(
            !["wireless", "phy80211"].iter().any(|sign| folder.join(sign).exists()),
            "{name} is wireless, and a Wi-Fi station cannot carry the second MAC address that a bridge needs; {INSTEAD}"
        );
        let session = match protection {
            None => bail!("--emulate cannot bridge; {INSTEAD}"),
            Some(Protection::Stock(stock)) => {
                bail!("a bridge needs the kernel modules, but {}", modules::explain(&stock.refusal))
            }
            Some(Protection::Module { session, .. }) => session,
        };
        let port = File::open(DEVICE).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("a bridge needs lacuna_net; run `sudo modprobe lacuna_net`"),
            ErrorKind::PermissionDenied => anyhow!(
                "the administrator has not allowed you to bridge; that takes `sudo adduser $USER lacuna-net`, and logging in again"
            ),
            _ => anyhow!("cannot open {DEVICE}: {error}"),
        })?;
        let attached = network::attach(session.as_fd(), port.as_fd(), index).map_err(|error| {
            match Errno::from_io_error(&error) {
                Some(Errno::MEDIUMTYPE) => anyhow!("it is not a wired Ethernet card; {INSTEAD}"),
                Some(Errno::BUSY) => anyhow!("it belongs to another bridge, a bond or a macvlan"),
                Some(Errno::NETDOWN) => anyhow!("it is down; bring it up first"),
                _ => error.into(),
            }
        });
        let (mac, doubts) = attached.with_context(|| format!("cannot bridge to {name}"))?;
        let driver = driver_of(&folder.join("device")).unwrap_or_default();
        let copies_small_frames =
            driver == "e1000e" && read("/sys/module/e1000e/parameters/copybreak").trim() != "0";
        Ok(Self { port, mac, card: BridgedCard { name, driver, doubts, copies_small_frames } })
    }
}
