//! A fork step by step, as in PPVM's Tables 1 and 2. The peer is the first case: two vCPUs, and an idle guest.

use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::{Lab, Process};

use crate::checkpoints::{LAB, LACUNA};
use crate::measure::{Row, seconds, work};

const FORKS: usize = 5;
/// As `--times` names them.
const STEPS: [&str; 5] = ["stop", "state", "disks", "memory", "resume"];
/// vCPUs, MiB in use, and PPVM's times in ms: for each step, and for the whole.
const CASES: [(u32, u32, [f64; 6]); 4] = [
    (2, 0, [11.2, 0.8, 106.0, 66.7, 71.7, 484.0]),
    (4, 0, [12.0, 1.3, 108.0, 61.5, 164.0, 695.0]),
    (8, 0, [16.2, 1.7, 112.0, 62.5, 330.0, 1051.0]),
    (2, 750, [12.4, 1.0, 92.6, 134.0, 73.7, 563.0]),
];

/// Each step, and the whole from Enter to the child's output, in ms.
fn fork_once(primary: &mut Process) -> Vec<f64> {
    let mut line = String::new();
    let whole = seconds(|| {
        primary.send("lacuna-agent private run echo '<'child\n");
        primary.expect("forked: ");
        line = primary.expect("<child");
    });
    primary.expect("<end 0>");
    let time = |step| line.split_whitespace().skip_while(|it| *it != step).nth(1).unwrap().parse();
    STEPS.into_iter().map(|step| time(step).unwrap()).chain([whole * 1e3]).collect()
}

/// Each step's times. A load is forked once, since a later fork has only what has changed to freeze.
fn steps(lab: &Lab, cpus: u32, mib: u32) -> [Vec<f64>; 6] {
    let mut primary =
        lab.spawn(&format!("{LACUNA} primary --net none --times --memory 2G --cpus {cpus} 2>&1"));
    primary.enter_guest();
    primary.ask(&format!("dd if=/dev/zero of=/tmp/load bs=1M count={mib}"));
    let count = if mib == 0 { FORKS } else { 1 };
    let forks: Vec<_> = (0..count).map(|_| fork_once(&mut primary)).collect();
    primary.power_off();
    std::array::from_fn(|step| forks.iter().map(|fork| fork[step]).collect())
}

pub fn run() -> Vec<Row> {
    LAB.with(|lab| {
        lab.sh("[ -e /dev/lacuna ] || load-modules");
        let times = CASES.map(|(cpus, mib, _)| steps(lab, cpus, mib));
        lab.sh(&format!("{UNTIL_ERASED}; unload-modules"));
        let mut rows = Vec::new();
        for ((cpus, mib, paper), steps) in CASES.into_iter().zip(&times).skip(1) {
            let case = if mib == 0 { format!("{cpus} vCPUs") } else { format!("{mib} MiB in use") };
            for (index, step) in STEPS.into_iter().chain(["the whole"]).enumerate() {
                let paper = format!("{} beside {} ms", paper[index], CASES[0].2[index]);
                let work = work(format!("{case}: {step}"), "ms").paper(&paper);
                rows.push(Row::new(work, &steps[index], &times[0][index]));
            }
        }
        rows
    })
}
