//! The Lacuna paper's Tables 8 and 6: the bridge, beside QEMU with a tap on the same card.

use std::cell::RefCell;

use lacuna_lab::world::{self, BRIDGE, SERVERS};
use lacuna_lab::{Plan, Process, SharedLab};

use crate::measure::{Row, compare, seconds, work};

const SIZES: [usize; 3] = [30, 300, 1400];
/// Each with its unit, and the paper's ratio to its QEMU.
const ROWS: [(&str, &str, &str); 12] = [
    ("sending 30 bytes at a time", "Mbit/s", "1.03"),
    ("sending 300", "Mbit/s", "0.81"),
    ("sending 1,400", "Mbit/s", "0.98"),
    ("receiving 30", "Mbit/s", "1.02"),
    ("receiving 300", "Mbit/s", "0.99"),
    ("receiving 1,400", "Mbit/s", "0.99"),
    ("requests and responses", "a second", "0.97"),
    ("connections, each with one of those", "a second", "0.96"),
    ("ping with 30 bytes", "ms", "0.92"),
    ("ping with 300", "ms", "1.01"),
    ("ping with 1,400", "ms", "1.12"),
    ("sending a 20 MB file with netcat", "s", "4.28 s for 400 MB"),
];
const FILE_FRAMES: f64 = 20e6 / 1448.0;

fn measure(mut guest: Process) -> [f64; 12] {
    let server = SERVERS[0];
    guest.ask("head -c 20000000 /dev/zero >/tmp/file");
    let transfer = seconds(|| drop(guest.ask(&format!("nc {server} 5001 </tmp/file"))));
    let mut ask = |command: String| guest.ask(&command).parse::<f64>().unwrap();
    let mut speed = |verb, size| ask(format!("probe speed {server} {verb} {size}"));
    let streams = ["send", "receive"].map(|verb| SIZES.map(|size| speed(verb, size) * 8e-6));
    let exchanges = ["ask", "connect"].map(|verb| speed(verb, 1));
    let pings = SIZES
        .map(|size| ask(format!("ping -qAc 100 -s {size} {server} | tail -n 1 | cut -d / -f 4")));
    guest.power_off();
    [streams.as_flattened(), &exchanges, &pings, &[transfer]].concat().try_into().unwrap()
}

pub fn run() -> Vec<Row> {
    let host = SharedLab::new(Plan { modules: "e1000e tun bridge", ..world::HOST });
    world::with(&host, |lab, _| {
        let frame_times = RefCell::new(Vec::new());
        let ours = || {
            let cgroup = format!("run{}", frame_times.borrow().len());
            let figures = measure(world::boot(lab, &cgroup, BRIDGE));
            frame_times.borrow_mut().push(figures[11] * 1e6 / FILE_FRAMES);
            figures
        };
        let works = ROWS.map(|(name, unit, paper)| work(name, unit).paper(paper));
        let mut rows = compare(5, works, ours, || world::with_qemu(lab, measure));
        let cipher = || [lab.sh("lacuna-lab-probe cipher-time").parse().unwrap()];
        let row = "the cipher's time for a frame of that file, beside all the time for one";
        rows.extend(compare(5, [work(row, "µs")], cipher, || {
            [frame_times.borrow_mut().pop().unwrap()]
        }));
        rows
    })
}
