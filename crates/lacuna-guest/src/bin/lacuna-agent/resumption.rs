//! Gives a restored machine what must differ from its other copies: its randomness, its time, its machine ID, its
//! MAC address and its shared folders.
#![expect(unsafe_code, reason = "RNDRESEEDCRNG has no safe wrapper")]

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use lacuna_guest::messages::{NetworkChange, Resumption};
use lacuna_guest::random_mac;
use nix::libc::IFLA_ADDRESS;
use rustix::ioctl::{NoArg, ioctl};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::time::{ClockId, clock_settime};

use crate::netlink::{self, attribute};
use crate::{during, report_error};

/// A system whose DHCP client does not notice a new link can provide this program.
const JOIN_NETWORK: &str = "lacuna-join-network";
/// A system that has this file gets a new machine ID.
const WANTS_MACHINE_ID: &str = "etc/lacuna/renew-machine-id";
/// systemd's, and D-Bus's copy.
const MACHINE_IDS: [&str; 2] = ["etc/machine-id", "var/lib/dbus/machine-id"];

/// If one step fails, the others are still taken.
pub fn apply(resumption: &Resumption) {
    let steps = [
        reseed(&resumption.seed).map_err(during("reseeding")),
        set_clock(resumption.time),
        renew_machine_id("/".as_ref()).map_err(during("renewing the machine ID")),
        cards().try_for_each(|index| renew_card(index, resumption.network)),
        crate::share::mount(),
    ];
    steps.iter().filter_map(|step| step.as_ref().err()).for_each(report_error);
}

/// `time` is since 1970.
pub fn set_clock(time: Duration) -> io::Result<()> {
    clock_settime(ClockId::Realtime, time.try_into().map_err(io::Error::other)?)
        .map_err(during("setting the time"))
}

/// The kernel also reseeds at a new VM generation ID, but perhaps only after the first program has started.
fn reseed(seed: &[u8]) -> io::Result<()> {
    const RESEED: u32 = 0x5207;
    let mut pool = File::options().write(true).open("/dev/urandom")?;
    pool.write_all(seed)?;
    // SAFETY: this request takes no argument.
    Ok(unsafe { ioctl(&pool, NoArg::<RESEED>::new()) }?)
}

/// It does so only if the system asks for it, since programs may rely on an ID that came with the image.
fn renew_machine_id(root: &Path) -> io::Result<()> {
    if !root.join(WANTS_MACHINE_ID).exists() {
        return Ok(());
    }
    let mut id = [0; 16];
    getrandom(&mut id, GetRandomFlags::empty())?;
    // A random UUID, as systemd makes.
    (id[6], id[8]) = (id[6] & 0x0f | 0x40, id[8] & 0x3f | 0x80);
    let line = format!("{:032x}\n", u128::from_be_bytes(id));
    // In place, so that a reader never finds it empty, and a link stays a link.
    let mut present = MACHINE_IDS.iter().map(|path| root.join(path)).filter(|path| path.exists());
    present.try_for_each(|path| File::options().write(true).open(path)?.write_all(line.as_bytes()))
}

fn cards() -> impl Iterator<Item = u32> {
    let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    interfaces.map(|entry| entry.path()).filter_map(|path| {
        fs::read_link(path.join("device/driver")).ok().filter(|it| it.ends_with("virtio_net"))?;
        fs::read_to_string(path.join("ifindex")).ok()?.trim().parse().ok()
    })
}

fn renew_card(index: u32, network: NetworkChange) -> io::Result<()> {
    let set_link =
        |is_up, attributes: &[u8]| netlink::send(&netlink::link(index, is_up, attributes));
    let mac = random_mac()?;
    let address = |mac: [u8; 6]| attribute(IFLA_ADDRESS, &mac);
    // Going down drops the routes, and the IPv6 addresses that were made from the old MAC address.
    let is_up = (network != NetworkChange::Same).then_some(false);
    let NetworkChange::Other(given) = network else { return set_link(is_up, &address(mac)) };
    set_link(is_up, &address(given.unwrap_or(mac)))?;
    set_link(Some(true), &[])?;
    let _absent = Command::new(JOIN_NETWORK).stdin(Stdio::null()).status();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_that_asks_gets_a_new_machine_id_each_time_and_d_bus_gets_the_same() {
        let (root, old) = (tempfile::tempdir().unwrap(), format!("{:032}\n", 0));
        let put = |name: &str| {
            fs::create_dir_all(root.path().join(name).with_file_name("")).unwrap();
            fs::write(root.path().join(name), &old).unwrap();
        };
        let renewed = || {
            renew_machine_id(root.path()).unwrap();
            let [own, copy] =
                MACHINE_IDS.map(|it| fs::read_to_string(root.path().join(it)).unwrap());
            assert!(own == copy && own.len() == old.len());
            own
        };
        MACHINE_IDS.into_iter().for_each(put);
        assert_eq!(renewed(), old);
        put(WANTS_MACHINE_ID);
        let [first, second] = [renewed(), renewed()];
        assert!(first != old && first != second);
    }
}
