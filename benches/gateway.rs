//! What the gateway of `--net tor` costs, from its checkpoint until `tor` runs. The lab has no way to a relay.

use std::cell::Cell;

use lacuna_images::recipe::TOR;
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Plan, SharedLab, native_sh};

use crate::measure::Aim::{AtMost, Under};
use crate::measure::{Row, compare, seconds, work};

const HOST: Plan = Plan {
    memory_mib: 1280,
    with_lacuna_modules: true,
    make_images: |folder| {
        drop(native_sh(folder, &format!("cp -r '{}' .", TOR.get().unwrap().display())))
    },
    ..Plan::named("bench-gateway")
};
const LACUNA: &str = "XDG_DATA_HOME=/var/tmp/data lacuna";

pub fn run() -> Vec<Row> {
    SharedLab::new(HOST).with(|lab| {
        lab.sh(&format!("load-modules; ln -s /images/tor-* /var/tmp/cache/lacuna/; {LACUNA} checkpoint create auto-tor --tor-gateway"));
        let runs = Cell::new(0);
        // The time until that text, and the session's memory a while later.
        let session = |net: &str, text: &str| {
            let cgroup = format!("run{}", runs.replace(runs.get() + 1));
            let mut guest = lab.spawn(&format!("{}; {LACUNA} run --net {net} 2>&1", in_cgroup(&cgroup, 1000)));
            let time = seconds(|| drop(guest.expect(text)));
            let bytes = lab.sh(&format!("sleep 20; cat /sys/fs/cgroup/{cgroup}/memory.current; lacuna stop"));
            guest.finish();
            [time, bytes.parse::<f64>().unwrap() / f64::from(1 << 20)]
        };
        let alone = || session("none", ":~# ");
        let guests_mib = alone()[1];
        let gateway = || {
            let [time, mib] = session("tor", "connecting to Tor");
            [time, mib - guests_mib]
        };
        let works = [
            work("until tor runs, beside the starter guest's boot", "s").aim(AtMost(1.0)),
            work("the gateway's memory, beside that guest's", "MiB").aim(Under(100.0)),
        ];
        compare(2, works, gateway, alone)
    })
}
