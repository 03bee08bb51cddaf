//! PPVM's §4.2 and §4.4: a child, beside a VM that never forks.

use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::saved::{FREE_KIB, boot_primary, enter_child};
use lacuna_lab::world::{self, SERVERS};
use lacuna_lab::{Lab, Plan, SharedLab, probe_guest};

use crate::measure::Aim::{self, AtLeast, AtMost};
use crate::measure::{Row, Work, compare, seconds, work};

const ROWS: [(&str, &str, Option<Aim>); 9] = [
    ("host memory, with 250 MiB in use and a load of 32", "MiB", Some(AtMost(1.1))),
    ("writing a block of 1 KiB over and over", "GiB/s", Some(AtLeast(0.95))),
    ("reading it", "GiB/s", Some(AtLeast(0.95))),
    ("the first write to 32 MiB", "s", None),
    ("compressing and starting programs", "s", Some(AtMost(1.05))),
    ("sending", "Mbit/s", Some(AtLeast(0.95))),
    ("receiving", "Mbit/s", Some(AtLeast(0.95))),
    ("requests and responses", "a second", Some(AtLeast(0.95))),
    ("connections, each with one of those", "a second", Some(AtLeast(0.95))),
];

fn measure(lab: &Lab, forks: bool) -> [f64; 9] {
    let free_mib = || lab.sh(FREE_KIB).parse::<f64>().unwrap() / 1024.0;
    let before = free_mib();
    let mut guest = boot_primary(
        lab,
        "--net nat --memory 768 --cpus 1 --kernel $STARTER/kernel --initrd /images/initrd --cmdline 'console=ttyS0 quiet cryptomgr.notests'",
    );
    guest.ask("dd if=/dev/zero of=/tmp/used bs=1M count=250");
    if forks {
        enter_child(&mut guest, "poweroff");
    }
    let mut time = |command: &str| seconds(|| drop(guest.ask(command)));
    let first_write = time("dd if=/dev/zero of=/tmp/load bs=1M count=32");
    let cpu = time("for i in $(seq 12); do gzip </root/tile | gunzip | sha256sum; done");
    let memory = before - free_mib();
    let mut ask = |probe: String| guest.ask(&format!("probe {probe}")).parse::<f64>().unwrap();
    let [write, read] = ["write", "read"].map(|verb| ask(format!("memory-speed {verb}")));
    let [send, receive, exchanges, connections] =
        [("send", 1400), ("receive", 1400), ("ask", 1), ("connect", 1)]
            .map(|(verb, size)| ask(format!("speed {} {verb} {size}", SERVERS[0])));
    guest.power_off();
    lab.sh(UNTIL_ERASED);
    [memory, write, read, first_write, cpu, send * 8e-6, receive * 8e-6, exchanges, connections]
}

pub fn run() -> Vec<Row> {
    let host = SharedLab::new(Plan {
        memory_mib: 2048,
        make_images: probe_guest::make_with_agent,
        ..world::HOST
    });
    world::with(&host, |lab, _| {
        let works = ROWS.map(|(name, unit, aim)| Work { aim, ..work(name, unit) });
        compare(3, works, || measure(lab, true), || measure(lab, false))
    })
}
