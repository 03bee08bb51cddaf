//! NAT beside passt and slirp. The guest is this machine's kernel, behind a tap, in the namespaces of the
//! native tests. Each peer has its largest MTU, which it needs in place of offloads.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use lacuna_lab::{eventually, traffic};

use crate::compare;
use crate::namespace::Namespace;
use crate::network_rig::{Rig, SERVERS};

const APART: &str = "LACUNA_BENCH_IS_APART";
const PEERS: [(&str, &str); 2] = [
    ("slirp", "slirp4netns --configure --mtu 65520 --netns-type path $0 eth0"),
    (
        "passt",
        // It drops its capabilities first, and then may not open another process's files.
        "pasta -fq4 --runas 0 --config-net -m 65520 -t none -u none -T none -U none \
            --no-netns-quit --netns /dev/stdin <$0",
    ),
];

pub fn run() {
    if std::env::var_os(APART).is_none() {
        let mut copy = Command::new("unshare");
        copy.args(["--map-root-user", "--net"]).arg(std::env::current_exe().unwrap()).arg("nat");
        let mut copy = copy.env(APART, "").stdout(Stdio::piped()).spawn().unwrap();
        let rows = BufReader::new(copy.stdout.take().unwrap()).lines().skip(2);
        rows.for_each(|row| println!("{}", row.unwrap()));
        return assert!(copy.wait().unwrap().success());
    }
    let rig = Rig::with_nat(Rig::reach(), true);
    rig.host.sh(&format!("ip link set lo up; ip address add {} dev lo", SERVERS[0]));
    rig.host.run(|| traffic::serve(&[]));
    for (name, command) in PEERS {
        let guest = Namespace::new();
        let (script, path) = (format!("exec {command}"), guest.path());
        let mut peer = Command::new("sh");
        peer.args(["-c", &script, &path]).stdout(Stdio::null()).stderr(Stdio::null());
        let mut peer = rig.host.run(|| peer.spawn().unwrap());
        eventually("the peer is ready", || {
            assert_eq!(peer.try_wait().unwrap(), None, "{command}");
            guest.sh("ip route").contains("default")
        });
        let rows = ["sends", "receives"].map(|verb| format!("NAT {verb}, beside {name}"));
        compare(
            5,
            rows.each_ref().map(String::as_str),
            "GB/s",
            || speeds(&rig.guest),
            || speeds(&guest),
        );
        peer.kill().and_then(|()| peer.wait()).unwrap();
    }
}

fn speeds(guest: &Namespace) -> [f64; 2] {
    let server = SERVERS[0].parse().unwrap();
    ["send", "receive"].map(|work| guest.run(|| traffic::speed(server, work, 1 << 17)) / 1e9)
}
