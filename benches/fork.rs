//! A fork step by step, as in PPVM's Tables 1 and 2. The peer is the first case: two vCPUs, and an idle guest.

use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::{Lab, Process};

use crate::checkpoints::{LAB, LACUNA};
use crate::measure::{Row, seconds, work};

const FORKS: usize = 5;
/// vCPUs, MiB in use, and PPVM's launch time.
const CASES: [(u32, u32, &str); 6] = [
    (2, 0, "484 ms"),
    (4, 0, "695 ms"),
    (6, 0, "855 ms"),
    (8, 0, "1,051 ms"),
    (2, 250, "484 ms"),
    (2, 900, "615 ms"),
];

/// The steps that `--times` names, and the whole from Enter to the child's output, in ms.
fn fork_once(primary: &mut Process) -> Vec<f64> {
    let mut steps = String::new();
    let whole = seconds(|| {
        primary.send("lacuna-agent private run echo '<'child\n");
        primary.expect("forked: ");
        steps = primary.expect("<child");
    });
    primary.expect("<end 0>");
    steps.split_whitespace().filter_map(|it| it.parse().ok()).chain([whole * 1e3]).collect()
}

/// Each step's times. A load is forked once, since a later fork has only what has changed to freeze.
fn steps(lab: &Lab, cpus: u32, mib: u32) -> [Vec<f64>; 4] {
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
            rows.push(Row::new(
                work(format!("{case}: the whole"), "ms").paper(paper),
                &steps[3],
                &times[0][3],
            ));
            if cpus == 8 || mib == 900 {
                for (index, step) in
                    ["stopping", "saving state", "freezing memory"].into_iter().enumerate()
                {
                    rows.push(Row::new(
                        work(format!("{case}: {step}"), "ms"),
                        &steps[index],
                        &times[0][index],
                    ));
                }
            }
        }
        rows
    })
}
