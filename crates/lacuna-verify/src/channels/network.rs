//! A bridge to an e1000e card, and the way into the Tor gateway. The card's cable leads only to QEMU's own DHCP and TFTP servers.

use std::fs;
use std::path::Path;

use anyhow::Result;
use lacuna_images::recipe::TOR;

use super::{Experiment, Side};
use crate::scanner::{marker, marker_in_guest};

pub const DEVICES: &str = "-netdev user,id=cable,restrict=on,ipv6=off,tftp=../served -device e1000e,netdev=cable,romfile=";

/// A file's name is what the guest sends, and its contents are what it receives.
fn seeds(seed: &str) -> [String; 2] {
    ["sent", "received"].map(|kind| format!("{kind}-{seed}"))
}

pub fn write(folder: &Path, side: &str) -> Result<()> {
    let [name, contents] = seeds(&format!("network-{side}")).map(|seed| marker(&seed));
    fs::create_dir_all(folder.join("served"))?;
    Ok(fs::write(folder.join("served").join(String::from_utf8(name)?), contents.repeat(4096))?)
}

pub fn link_gateway(state: &Path) -> Result<()> {
    Ok(std::os::unix::fs::symlink(TOR.get()?, state.join("tor"))?)
}

pub const BRIDGE: Experiment = Experiment {
    channel: "network",
    prepare: "busybox modprobe e1000e; echo 0 >/sys/module/e1000e/parameters/copybreak
        busybox insmod $STATE/lacuna/lacuna_net.ko; chgrp tester /dev/lacuna-net; chmod 660 /dev/lacuna-net
        busybox ip address add 10.0.2.100/24 dev eth0; busybox ip link set eth0 up
        until grep -q 1 /sys/class/net/eth0/carrier; do sleep 0.2; done",
    arrange_devices: |_| Ok(()),
    route: "--net bridge:eth0",
    command: "lacuna run",
    is_roots: false,
    plant: |_, seed, shell, side| {
        let [sent, received] = seeds(seed).map(|seed| marker_in_guest(&seed));
        let tftp = if side == Side::Guest { "tftp" } else { "/emulated/busybox tftp" };
        let fetch = format!("{tftp} -g -r {sent} -l /tmp/got 10.0.2.2 && grep -q {received} /tmp/got");
        shell.ask(&format!("(until {fetch}; do sleep 1; done)")).map(drop)
    },
    forms: |seed| seeds(seed).map(|seed| marker(&seed)).into(),
    keys: 2,
    is_killed: true,
    control: "`tftp`",
};

/// The host has no route to any relay, so the name and the request wait in the gateway's tor.
pub const GATEWAY: Experiment = Experiment {
    channel: "network",
    prepare: r#"busybox modprobe e1000e; busybox ip link set eth0 up; busybox ip address replace 10.0.2.100/24 dev eth0
        guest=$XDG_CACHE_HOME/lacuna/$(basename "$(readlink $STATE/tor)"); cp -rL $STATE/tor $guest; chmod -R go+rX $guest"#,
    route: "--net tor",
    plant: |_, seed, shell, side| {
        let [name, request] = seeds(seed).map(|seed| marker_in_guest(&seed));
        // Tor answers the SOCKS greeting once it has read what came with it.
        let socks = format!(
            r"(printf '\5\1\0\5\1\0\3\20%s\0\120%s' {name} {request}; sleep 3) | nc -w 5 10.213.77.1 9050"
        );
        shell
            .ask(&match side {
                Side::Guest => format!(
                    "(until {socks} | xxd -p | grep -q ^0500; do sleep 1; done) 2>/dev/null"
                ),
                Side::Host => format!(
                    "/emulated/busybox tftp -g -r {name}.{request} -l /tmp/got 10.0.2.2 || :"
                ),
            })
            .map(drop)
    },
    ..BRIDGE
};
