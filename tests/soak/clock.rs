//! The guest's time after a jump of the host's clock, which is how a suspend looks to a program.
#![expect(clippy::unwrap_used, reason = "a test helper")]

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::time::{Duration, UNIX_EPOCH};

use lacuna_lab::{Plan, Process, SharedLab, eventually, lacuna_apart, native_sh, native_spawn};

const HOUR: i64 = 3600;

fn number(guest: &mut Process, command: &str) -> i64 {
    guest.ask(command).parse().unwrap()
}

/// The guest's time must lie between two readings of the host's, give or take the rounding.
fn is_right(guest: &mut Process, host: impl Fn() -> i64) -> bool {
    let (before, guests, after) = (host(), number(guest, "date +%s"), host());
    (before - 4..=after + 4).contains(&guests)
}

#[test]
fn a_guest_follows_the_hosts_clock_with_its_agent_and_with_either_counter_alone() {
    const UPTIME: &str = "cut -d . -f 1 /proc/uptime";
    SharedLab::new(Plan::named("clock")).with(|lab| {
        let mut guest = lab.spawn("lacuna run --net none --cpus 2 --cmdline tsc=reliable");
        guest.enter_guest();
        guest.ask("until [ -d Host ]; do sleep 0.2; done");
        let jump = |guest: &mut Process, seconds: i64| {
            let uptime = number(guest, UPTIME);
            lab.sh(&format!("date -s @$(($(date +%s) + {seconds}))"));
            eventually("the guest has the time", || {
                is_right(guest, || lab.sh("date +%s").parse().unwrap())
            });
            (number(guest, UPTIME) - uptime + HOUR / 2) / HOUR
        };
        assert_eq!([2 * HOUR, -HOUR].map(|seconds| jump(&mut guest, seconds)), [0, 0]);

        guest.ask("killall -9 lacuna-agent; sleep 2; cd /sys/devices/system/clocksource/*0");
        for counter in ["tsc", "kvm-clock"] {
            let choose = format!("echo {counter} >current_clocksource; cat current_clocksource");
            assert_eq!(guest.ask(&choose), counter);
            assert_eq!(jump(&mut guest, 8 * HOUR), 8, "{counter}");
        }
        guest.ask("taskset 1 sleep 1; taskset 2 sleep 1");
        assert_eq!(guest.ask("dmesg | grep -E 'lockup|stall|Call Trace' || :"), "");
        guest.power_off();
    });
}

/// A pause of the emulator stops its timers and not its RTC, as the real host's suspend does.
#[test]
fn with_emulate_a_guest_catches_up_after_its_emulator_has_stood_still() {
    // Its mounts are read-only, so it calls the test.
    const EMULATOR: &str = r#"#!/bin/sh
        [ "$1" = --version ] || set -- "$@" -monitor unix:orders
        PATH=${PATH#*:} exec qemu-system-x86_64 "$@""#;
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    fs::write(folder.join("script"), EMULATOR).unwrap();
    native_sh(folder, "install script qemu-system-x86_64");
    let mut lacuna = lacuna_apart(folder);
    lacuna.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    let listener = UnixListener::bind(folder.join("orders")).unwrap();
    let mut guest = native_spawn(lacuna.args(["run", "--emulate", "--net=none"]));
    guest.enter_guest();
    // An emulator that failed as it started has called too.
    listener.set_nonblocking(true).unwrap();
    let mut orders = listener.incoming().map_while(Result::ok).last().unwrap();
    orders.write_all(b"stop\n").unwrap();
    std::thread::sleep(Duration::from_secs(25));
    orders.write_all(b"cont\n").unwrap();
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
    eventually("the guest has the time", || is_right(&mut guest, now));
    guest.power_off();
}
