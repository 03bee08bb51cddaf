//! The Lacuna paper's Tables 8 and 6: the bridge, beside QEMU with a tap on the same card.

use std::cell::RefCell;

use lacuna_lab::world::{self, BRIDGE, SERVERS};
use lacuna_lab::{Plan, Process, SharedLab};

use crate::{compare, seconds};

const SIZES: [usize; 3] = [30, 300, 1400];
const ROWS: [&str; 12] = [
    "sending 30 bytes at a time, Mbit/s",
    "sending 300",
    "sending 1,400",
    "receiving 30",
    "receiving 300",
    "receiving 1,400",
    "requests and responses a second",
    "connections a second, each with one of those",
    "ping with 30 bytes, ms",
    "ping with 300",
    "ping with 1,400",
    "sending a 20 MB file with netcat, s",
];
const FILE_FRAMES: f64 = 20e6 / 1448.0;

fn measure(mut guest: Process) -> [f64; 12] {
    let server = SERVERS[0];
    guest.ask("head -c 20000000 /dev/zero >/tmp/file");
    let transfer = seconds(|| drop(guest.ask(&format!("nc {server} 5001 </tmp/file"))));
    let mut ask = |command: String| guest.ask(&command).parse::<f64>().unwrap();
    let mut speed = |work, size| ask(format!("probe speed {server} {work} {size}"));
    let streams = ["send", "receive"].map(|work| SIZES.map(|size| speed(work, size) * 8e-6));
    let exchanges = ["ask", "connect"].map(|work| speed(work, 1));
    let pings = SIZES
        .map(|size| ask(format!("ping -qAc 100 -s {size} {server} | tail -n 1 | cut -d / -f 4")));
    guest.power_off();
    [streams.as_flattened(), &exchanges, &pings, &[transfer]].concat().try_into().unwrap()
}

pub fn run() {
    let host = SharedLab::new(Plan { modules: "e1000e tun bridge", ..world::HOST });
    world::with(&host, |lab, _| {
        let frame_times = RefCell::new(Vec::new());
        let ours = || {
            let cgroup = format!("run{}", frame_times.borrow().len());
            let figures = measure(world::boot(lab, &cgroup, BRIDGE));
            frame_times.borrow_mut().push(figures[11] * 1e6 / FILE_FRAMES);
            figures
        };
        compare(5, ROWS, "", ours, || world::with_qemu(lab, measure));
        let cipher = || [lab.sh("lacuna-lab-probe cipher-time").parse().unwrap()];
        let row = "the cipher's time for a frame of that file, beside all the time for one";
        compare(5, [row], "µs", cipher, || [frame_times.borrow_mut().pop().unwrap()]);
    });
}
