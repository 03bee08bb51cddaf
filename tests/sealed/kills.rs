use lacuna_lab::experiment::FILL;
use lacuna_lab::registers::{KILL_ALL, Registers, left_after};
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};
use lacuna_lab::stress::in_cgroup;

use crate::{with_modules, without_modules};

#[test]
fn no_kill_leaves_a_register() {
    with_modules(|lab| {
        assert_eq!(left_after(lab, "all", KILL_ALL), Registers::NONE);
        assert_eq!(left_after(lab, "monitor", "kill -9 $(pidof lacuna-monitor)"), Registers::NONE);
        assert_eq!(left_after(lab, "stop", "lacuna stop"), Registers::NONE);
    });
}

#[test]
fn the_control_without_the_modules_leaves_both_kinds_of_register() {
    without_modules(|lab| {
        let left = left_after(lab, "control", KILL_ALL);
        assert!(left.general.ram > 0 && left.vector.ram > 0, "{left:?}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn ending_one_session_leaves_the_other_intact() {
    with_modules(|lab| {
        let start = |seed: &str| {
            let mut guest =
                lab.spawn(&format!("{}; as-tester lacuna run --net none", in_cgroup(seed, 400)));
            guest.enter_guest();
            guest.ask(&format!("{FILL}; (fill {} 1024 >/tmp/marked)", marker_in_guest(seed)));
            guest
        };
        let [mut doomed, mut spared] = ["doomed-one", "spared-one"].map(start);
        // Part of each is in swap, under its own key.
        lab.sh("for group in /sys/fs/cgroup/*-one; do echo 16M >$group/memory.reclaim; done
            echo 1 >/sys/fs/cgroup/doomed-one/cgroup.kill
            until [ $(cat /sys/module/lacuna_core/refcnt) = 3 ]; do sleep 0.1; done");
        doomed.wait();
        spared.ask(&format!("(fill {} 1024 | cmp - /tmp/marked)", marker_in_guest("spared-one")));
        let [ended, running] = search(lab, [&marker("doomed-one"), &marker("spared-one")]);
        assert!(ended == Copies::NONE && running.ram > 100_000, "{ended:?} {running:?}");
        spared.power_off();
    });
}
