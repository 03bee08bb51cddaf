//! The remedies for QEMU's faults, which docs/architecture.md lists.

use lacuna_lab::{Lab, Plan, SharedLab};

const TICKING: &str =
    r#"lacuna run --net none --cmdline 'run="while usleep 500; do echo tick; done"'"#;

fn survives(lab: &Lab, probe: &str) -> bool {
    lab.sh(&format!(
        ": >/tmp/ticks; {TICKING} >/tmp/ticks 2>&1 &
        until grep -q tick /tmp/ticks; do sleep 1; done
        timeout 30 lacuna-lab-probe {probe} || :
        before=$(grep -c ^tick /tmp/ticks); sleep 5
        [ $before = $(grep -c ^tick /tmp/ticks) ] || echo yes; lacuna stop --all"
    )) == "yes"
}

#[test]
fn a_guest_survives_wake_ups_of_the_emulators_processors_only_with_the_workaround() {
    SharedLab::new(Plan::named("emulator")).with(|lab| {
        lab.sh("mount -t debugfs debugfs /sys/kernel/debug");
        assert!(survives(lab, "nudge"));
        lab.sh("echo 0 >/sys/kernel/debug/kprobes/enabled");
        assert!(!survives(lab, "nudge"));
    });
}

#[test]
fn restoring_the_fpu_crashes_the_lab_only_if_a_guest_runs_on_its_first_processor() {
    SharedLab::new(Plan::named("emulator")).with(|lab| {
        assert!(survives(lab, "restore-fpu"));
        lab.turn_off(&format!(
            "lacuna-lab-probe restore-fpu &
            while :; do timeout 10 taskset -c 0 {TICKING} >/dev/null 2>&1 || :; done"
        ));
    });
}
