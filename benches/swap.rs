//! The Lacuna paper's Figure 3, in one boot of the lab.

use lacuna_lab::{Lab, Plan, SharedLab};

use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, work};

const PLAN: Plan =
    Plan { with_lacuna_modules: true, modules: "dm-crypt xts", ..Plan::named("bench-swap") };

/// What `cryptsetup` and `/etc/crypttab` choose for swap.
const DM_CRYPT: &str = r#"swapoff /dev/vdb
    key=$(od -An -tx1 -N64 /dev/urandom | tr -d ' \n')
    dmsetup create swap --noudevsync --table "0 $(blockdev --getsz /dev/vdb) crypt aes-xts-plain64 $key 0 /dev/vdb 0"
    mkswap -q /dev/dm-0; swapon /dev/dm-0"#;
const PLAIN: &str =
    "swapoff /dev/dm-0; dmsetup remove --noudevsync swap; mkswap -q /dev/vdb; swapon /dev/vdb";

/// For a buffer of 1.5 times its cgroup's limit.
fn seconds(lab: &Lab, kind: &str) -> f64 {
    let join = "echo $$ >/sys/fs/cgroup/small/cgroup.procs";
    lab.sh(&format!("{join}; exec lacuna-lab-probe swap-speed {kind} 192")).parse().unwrap()
}

pub fn run() -> Vec<Row> {
    SharedLab::new(PLAN).with(|lab| {
        lab.sh("load-modules; unload-modules; /emulated/busybox modprobe -a dm-crypt xts
            cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control; mkdir small; echo 128M >small/memory.max");
        let with_modules = || {
            lab.sh("load-modules");
            let private = seconds(lab, "private");
            let mut idle_session = lab.spawn("lacuna run --net none");
            idle_session.enter_guest();
            let ordinary = seconds(lab, "ordinary");
            idle_session.power_off();
            lab.sh("unload-modules");
            [private, private, ordinary]
        };
        let without = || {
            lab.sh(DM_CRYPT);
            let encrypted = seconds(lab, "ordinary");
            lab.sh(PLAIN);
            let mut idle_session = lab.spawn("lacuna run --net none");
            idle_session.enter_guest();
            let plain = seconds(lab, "ordinary");
            idle_session.power_off();
            [encrypted, plain, plain]
        };
        let rows = [
            work("a private process swaps, beside dm-crypt", "s").aim(AtMost(1.0)),
            work("a private process swaps, beside plain swap", "s"),
            work("an ordinary process swaps, beside plain swap", "s"),
        ];
        compare(5, rows, with_modules, without)
    })
}
