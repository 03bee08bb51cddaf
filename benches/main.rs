//! `make bench`: each figure of docs/performance.md, beside its peer. Arguments choose some by name.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod bridge;
mod checkpoints;
mod child;
mod density;
mod disk;
mod display;
mod exec;
mod hardware;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/network/namespace.rs"]
mod namespace;
mod nat;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/network/rig.rs"]
mod network_rig;
mod plot;
#[path = "../tests/window/rig.rs"]
mod rig;
mod session;
mod sound;
mod swap;
#[path = "../tests/network/tap.rs"]
mod tap;
mod token;
mod wipe;

use std::time::Instant;

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let figures: [(&str, fn()); 20] = [
        ("disk", disk::run),
        ("wipe", wipe::run),
        ("frame", display::frame),
        ("decrypt", display::decrypt),
        ("sound", sound::run),
        ("nat", nat::run),
        ("token", token::run),
        ("bridge", bridge::run),
        ("switch", hardware::switch),
        ("cpu", hardware::cpu_use),
        ("start", session::start),
        ("memory", session::memory),
        ("files", exec::files),
        ("exec", exec::start_and_search),
        ("swap", swap::run),
        ("restore", checkpoints::restore),
        ("child", child::run),
        ("eight", density::eight_at_once),
        ("density", density::memory),
        ("fork", checkpoints::fork),
    ];
    println!("| work | Lacuna | peer | ratio |\n| --- | --- | --- | --- |");
    for (name, run) in figures {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            run();
        }
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The lowest, the median and the highest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|rank| values[rank])
}

/// Takes turns between Lacuna and its peer, and prints a row for each of their `N` measurements: the
/// median, with the lowest and the highest.
fn compare<const N: usize>(
    repeats: usize,
    rows: [&str; N],
    unit: &str,
    mut ours: impl FnMut() -> [f64; N],
    mut peer: impl FnMut() -> [f64; N],
) {
    let samples: Vec<_> = (0..repeats).map(|_| [ours(), peer()]).collect();
    for (row, work) in rows.into_iter().enumerate() {
        let [ours, peer] = [0, 1].map(|side| {
            let [low, median, high] = spread(samples.iter().map(|sample| sample[side][row]));
            let places = if median < 1.0 { 3 } else { 2 };
            (median, format!("{median:.places$} {unit} ({low:.places$} to {high:.places$})"))
        });
        println!("| {work} | {} | {} | {:.2} |", ours.1, peer.1, ours.0 / peer.0);
    }
}
