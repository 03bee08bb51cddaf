//! Writes figures as tables in Markdown.

use crate::measure::{Aim, Row, Spread};
use crate::record::{Figure, Figures, Place};

/// What a user waits for or pays: a benchmark, the start of a row's name, and what the first screen calls that row and its peer.
const HEADLINES: [[&str; 4]; 10] = [
    ["builds", "then of the desktop", "building the desktop guest, once", ""],
    ["opening", "from the command", "from the click to a PDF's first page", "a boot"],
    ["exec", "`true`", "`lacuna exec -- true`, if it boots", "QEMU with virtiofsd"],
    ["exec", "the same from", "the same from its checkpoint", "that boot"],
    ["start", "start to power-off", "start to power-off of the starter guest", "QEMU"],
    ["wipe", "wiping and freeing", "wiping 2 GiB at the end", "`memset` and `munmap`"],
    ["memory", "memory beyond", "memory beyond the guest's RAM", "QEMU"],
    ["workloads", "browser", "CPU time for browsing", "QEMU"],
    ["disk", "64 KiB writes", "writing to the encrypted disk", "QEMU with LUKS"],
    ["nat", "the guest receives", "downloading through NAT", "slirp"],
];

fn line<'a>(cells: impl IntoIterator<Item = &'a str>) -> String {
    cells.into_iter().map(|cell| format!("| {cell} ")).collect::<String>() + "|\n"
}

fn heading(names: &[&str]) -> String {
    line(names.iter().copied()) + &line(names.iter().map(|_| "---"))
}

fn number(value: f64) -> String {
    let places = match value {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{value:.places$}")
}

fn with_spread(Spread { low, median, high }: Spread, unit: &str) -> String {
    let range =
        if low < high { format!("({} to {})", number(low), number(high)) } else { String::new() };
    format!("{} {unit} {range}", number(median)).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn aim(row: &Row) -> String {
    let aim = match row.work.aim {
        None => return String::new(),
        Some(Aim::AtMost(ratio)) => format!("{ratio} or less"),
        Some(Aim::AtLeast(ratio)) => format!("{ratio} or more"),
        Some(Aim::Under(limit)) => format!("under {limit} {}", row.work.unit),
    };
    if row.misses_its_aim() { aim + ": **missed**" } else { aim }
}

const COLUMNS: [&str; 6] = ["work", "Lacuna", "peer", "ratio", "aim", "paper"];

fn cells(row: &Row) -> [String; COLUMNS.len()] {
    let [ours, peer] = [Some(row.lacuna), row.peer]
        .map(|side| side.map(|it| with_spread(it, &row.work.unit)).unwrap_or_default());
    let ratio = if row.ratio().is_finite() { number(row.ratio()) } else { String::new() };
    let paper = row.work.paper.clone().unwrap_or_default();
    [row.work.work.clone(), ours, peer, ratio, aim(row), paper]
}

/// It leaves out the columns that are empty.
pub fn of_figure(figure: &Figure) -> String {
    let rows = Vec::from_iter(figure.rows.iter().map(cells));
    let is_shown = |column: &usize| rows.iter().any(|row| !row[*column].is_empty());
    let shown = Vec::from_iter((0..COLUMNS.len()).filter(is_shown));
    let mut text = heading(&Vec::from_iter(shown.iter().map(|it| COLUMNS[*it])));
    text.extend(rows.iter().map(|row| line(shown.iter().map(|it| &*row[*it]))));
    if figure.place == Place::Source {
        return text;
    }
    let runs = Spread::of(figure.rows.iter().map(|row| row.runs as f64));
    let runs = match (runs.low, runs.high) {
        (_, 1.0) => "one run".into(),
        (low, high) if low == high => format!("{low} runs"),
        (low, high) => format!("{low} to {high} runs"),
    };
    format!("{text}\n*Measured {}, on {}; {runs}.*\n", figure.place.words(), figure.machine)
}

/// One table, for a user to paste.
pub fn of_all(figures: &[(&str, Figure)]) -> String {
    let mut text = heading(&["benchmark", "measured", "work", "Lacuna", "peer", "ratio"]);
    for (name, figure) in figures {
        for [work, ours, peer, ratio, ..] in figure.rows.iter().map(cells) {
            text += &line([name, figure.place.words(), &work, &ours, &peer, &ratio]);
        }
    }
    text
}

pub fn headlines(figures: &Figures) -> String {
    let lines = HEADLINES.iter().filter_map(|&[name, start, work, peer]| {
        let figure = figures.get(name)?;
        let row = figure.rows.iter().find(|row| row.work.work.starts_with(start))?;
        let shown = |it: Spread| format!("{} {}", number(it.median), row.work.unit);
        let peer = row.peer.map(|it| format!("{peer}: {}", shown(it))).unwrap_or_default();
        Some(line([work, &shown(row.lacuna), &peer, figure.place.words()]))
    });
    heading(&["work", "Lacuna", "beside", "measured"]) + &lines.collect::<String>()
}
