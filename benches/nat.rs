//! NAT beside passt and slirp. The guest is this machine's kernel, behind a tap, in the namespaces of the
//! native tests. Each peer has its largest MTU, which it needs in place of offloads.

use std::process::{Command, Stdio};

use lacuna_lab::{eventually, traffic};

use crate::measure::Aim::AtLeast;
use crate::measure::{Row, compare, work};
use crate::namespace::Namespace;
use crate::network_rig::{Rig, SERVERS};

pub const APART: &str = "LACUNA_BENCH_IS_APART";
const PEERS: [(&str, &[&str], f64, &str); 2] = [
    (
        "slirp",
        &["send", "receive"],
        2.0,
        "slirp4netns --configure --mtu 65520 --netns-type path $0 eth0",
    ),
    (
        "passt",
        // When the guest sends, pasta stalls for seconds, and then may reset the connection.
        &["receive"],
        1.0,
        // It drops its capabilities first, and then may not open another process's files.
        "pasta -fq4 --runas 0 --config-net -m 65520 -t none -u none -T none -U none \
            --no-netns-quit --netns /dev/stdin <$0",
    ),
];

/// Has a copy of this program call [`run_apart`], in a namespace with no way out.
pub fn run() -> Vec<Row> {
    let mut copy = Command::new("unshare");
    copy.args(["--map-root-user", "--net"]).arg(std::env::current_exe().unwrap());
    serde_json::from_slice(&copy.env(APART, "").stderr(Stdio::inherit()).output().unwrap().stdout)
        .unwrap()
}

pub fn run_apart() -> Vec<Row> {
    let mut rows = Vec::new();
    let rig = Rig::with_nat(Rig::reach(), true);
    rig.host.sh(&format!("ip link set lo up; ip address add {} dev lo", SERVERS[0]));
    rig.host.run(|| traffic::serve(&[]));
    for (name, verbs, aim, command) in PEERS {
        let guest = Namespace::new();
        let (script, path) = (format!("exec {command}"), guest.path());
        let mut peer = Command::new("sh");
        peer.args(["-c", &script, &path]).stdout(Stdio::null()).stderr(Stdio::null());
        let mut peer = rig.host.run(|| peer.spawn().unwrap());
        eventually("the peer is ready", || {
            assert_eq!(peer.try_wait().unwrap(), None, "{command}");
            guest.sh("ip route").contains("default")
        });
        for verb in verbs {
            let row = work(format!("the guest {verb}s, beside {name}"), "GB/s").aim(AtLeast(aim));
            rows.extend(compare(5, [row], || speed(&rig.guest, verb), || speed(&guest, verb)));
        }
        peer.kill().and_then(|()| peer.wait()).unwrap();
    }
    rows
}

fn speed(guest: &Namespace, verb: &str) -> [f64; 1] {
    [guest.run(|| traffic::speed(SERVERS[0].parse().unwrap(), verb, 1 << 17)) / 1e9]
}
