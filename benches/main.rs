//! `make bench`: each figure of docs/performance.md, beside its peer. Arguments choose some by name.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod disk;
mod session;
mod wipe;

use std::time::Instant;

const REPEATS: usize = 5;

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let figures: [(&str, fn()); 3] =
        [("disk", disk::run), ("wipe", wipe::run), ("session", session::run)];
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

/// Takes turns between Lacuna and its peer, and prints a row for each of their `N` measurements: the
/// median, with the lowest and the highest.
fn compare<const N: usize>(
    rows: [&str; N],
    unit: &str,
    mut ours: impl FnMut() -> [f64; N],
    mut peer: impl FnMut() -> [f64; N],
) {
    let samples = [(); REPEATS].map(|()| [ours(), peer()]);
    for (row, work) in rows.into_iter().enumerate() {
        let [ours, peer] = [0, 1].map(|side| {
            let mut values = samples.map(|sample| sample[side][row]);
            values.sort_by(f64::total_cmp);
            let [low, .., high] = values;
            let median = values[REPEATS / 2];
            let places = if median < 1.0 { 3 } else { 2 };
            (median, format!("{median:.places$} {unit} ({low:.places$} to {high:.places$})"))
        });
        println!("| {work} | {} | {} | {:.2} |", ours.1, peer.1, ours.0 / peer.0);
    }
}
