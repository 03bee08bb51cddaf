//! Makes a machine that was restored its own: its randomness, its time and its MAC address.
#![expect(unsafe_code, reason = "RNDRESEEDCRNG has no safe wrapper")]

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{Command, Stdio};

use lacuna_guest::messages::{Cable, Resumption};
use lacuna_guest::random_mac;
use nix::libc::IFLA_ADDRESS;
use rustix::ioctl::{NoArg, ioctl};
use rustix::time::{ClockId, clock_settime};

use crate::netlink::{attribute, set_link};
use crate::{complain, during};

/// A system whose DHCP client does not notice a cable can have this program.
const JOIN_NETWORK: &str = "lacuna-join-network";

/// One step's failure does not spare the others.
pub fn apply(resumption: &Resumption) {
    let time = resumption.time.try_into().map_err(io::Error::other);
    let steps = [
        reseed(&resumption.seed).map_err(during("reseeding")),
        time.and_then(|it| {
            clock_settime(ClockId::Realtime, it).map_err(during("setting the time"))
        }),
        cards().try_for_each(|index| renew_card(index, resumption.cable)),
    ];
    steps.iter().filter_map(|step| step.as_ref().err()).for_each(complain);
}

/// The generation ID does the same, but perhaps only after the first program has started.
fn reseed(seed: &[u8]) -> io::Result<()> {
    const RESEED: u32 = 0x5207;
    let mut pool = File::options().write(true).open("/dev/urandom")?;
    pool.write_all(seed)?;
    // SAFETY: this request takes no argument.
    Ok(unsafe { ioctl(&pool, NoArg::<RESEED>::new()) }?)
}

fn cards() -> impl Iterator<Item = u32> {
    let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    interfaces.map(|entry| entry.path()).filter_map(|path| {
        fs::read_link(path.join("device/driver")).ok().filter(|it| it.ends_with("virtio_net"))?;
        fs::read_to_string(path.join("ifindex")).ok()?.trim().parse().ok()
    })
}

fn renew_card(index: u32, cable: Cable) -> io::Result<()> {
    let mac = random_mac()?;
    let address = |mac: [u8; 6]| attribute(IFLA_ADDRESS, &mac);
    // Going down drops the routes, and the IPv6 addresses that were made from the old MAC address.
    let is_up = (cable != Cable::Same).then_some(false);
    let Cable::Other(given) = cable else { return set_link(index, is_up, &address(mac)) };
    set_link(index, is_up, &address(given.unwrap_or(mac)))?;
    set_link(index, Some(true), &[])?;
    let _absent = Command::new(JOIN_NETWORK).stdin(Stdio::null()).status();
    Ok(())
}
