//! Ten times a load, whose peer is the load itself. Memory is the peak of the sessions' cgroup.

use std::path::Path;

use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Lab, Plan, SharedLab, native_sh, probe_guest};
use lacuna_net::link::GATEWAY;

use crate::checkpoints::LACUNA;
use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, seconds, work};

fn make_images(folder: &Path) {
    probe_guest::make_with_agent(folder);
    native_sh(folder, "truncate -s 256M blank.raw");
}

/// `load` gets the start of a script that enters a new cgroup, and a size. It returns its time.
fn tenfold(lab: &Lab, name: &str, size: u32, load: impl Fn(&str, u32) -> f64) -> Vec<Row> {
    let measure = |size| {
        let time = load(&in_cgroup("load", 3000), size);
        let peak =
            lab.sh(&format!("{UNTIL_ERASED}; cd /sys/fs/cgroup; cat load/memory.peak; rmdir load"));
        [time, peak.parse::<f64>().unwrap() / f64::from(1 << 20)]
    };
    let works = [("time", "s"), ("memory", "MiB")].map(|(kind, unit)| {
        work(format!("{} {name}, beside {size}: {kind}", 10 * size), unit).aim(AtMost(10.0))
    });
    compare(3, works, || measure(10 * size), || measure(size))
}

pub fn run() -> Vec<Row> {
    let plan =
        Plan { memory_mib: 3072, with_lacuna_modules: true, make_images, ..Plan::named("bench") };
    SharedLab::new(plan).with(|lab| {
        let in_guest = |enter: &str, command: &str| {
            let session =
                probe_guest::run_on("nat --net-only --net-allow 127.0.0.1 /images/blank.raw");
            let mut guest = lab.spawn(&format!("{enter}; {session}"));
            guest.enter_guest();
            guest.ask("until ip route | grep -q default; do sleep 0.2; done");
            let time = seconds(|| drop(guest.ask(command)));
            guest.power_off();
            time
        };
        // A stock kernel pins and wipes all of it, used or not.
        let mut rows = tenfold(lab, "MiB of RAM", 192, |enter, mib| {
            seconds(|| {
                drop(lab.sh(&format!(
                    "{enter}; lacuna run --net none --cpus 1 --memory {mib} --cmdline run=true"
                )))
            })
        });
        lab.sh(
            "load-modules; ip link set lo up; lacuna-lab-probe serve 127.0.0.1 >/dev/null 2>&1 &",
        );
        rows.extend(tenfold(lab, "MiB of writes", 20, |enter, mib| {
            in_guest(enter, &format!("dd if=/dev/zero of=/dev/vda bs=1M count={mib} oflag=direct"))
        }));
        rows.extend(tenfold(lab, "connections at once", 50, |enter, count| {
            in_guest(enter, &format!("probe behave {} {count}", GATEWAY.0))
        }));
        lab.sh(&format!("{LACUNA} checkpoint create small --net none --memory 192 --cpus 1"));
        rows.extend(tenfold(lab, "sessions from a checkpoint", 1, |enter, count| {
            let one = format!(
                "echo poweroff | {LACUNA} run --net none --from small | grep -o 'Power down'"
            );
            let all = format!("{enter}; for i in $(seq {count}); do {one} & done | wc -l");
            seconds(|| assert_eq!(lab.sh(&all), count.to_string()))
        }));
        rows
    })
}
