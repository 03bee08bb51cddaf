//! The remedies for QEMU's faults, which docs/architecture.md lists.

use std::sync::Arc;
use std::thread::{available_parallelism, sleep, spawn};
use std::time::{Duration, Instant};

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

/// The fault needs one of QEMU's threads to stand still between two steps, so this preempts them often.
fn preempt_threads_during(work: impl FnOnce()) {
    const TURN: Duration = Duration::from_micros(200);
    let running = Arc::new(());
    for _ in 0..available_parallelism().map_or(1, usize::from) {
        let running = Arc::downgrade(&running);
        spawn(move || {
            while running.strong_count() > 0 {
                sleep(TURN);
                let since = Instant::now();
                while since.elapsed() < TURN / 2 {}
            }
        });
    }
    work();
}

#[test]
fn the_lab_survives_a_stale_breakpoint_from_switching_a_tracepoint() {
    SharedLab::new(Plan::named("emulator")).with(|lab| {
        let provoke = "mount -t tracefs tracefs /sys/kernel/tracing; cd /sys/kernel/tracing
            echo 0 >tracing_on
            for cpu in 0 1; do taskset -c $cpu sh -c 'while :; do : </proc/uptime; done' & busy=\"$busy $!\"; done
            taskset -pc 2 $$
            until read count </sys/module/qemu_quirks/parameters/stale_breakpoints && [ $count != 0 ]; do
                echo 1 >events/kmem/kfree/enable; echo 0 >events/kmem/kfree/enable
            done
            kill $busy";
        preempt_threads_during(|| drop(lab.sh(provoke)));
        assert!(survives(lab, "nudge"));
    });
}
