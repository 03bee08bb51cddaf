//! Keeps the figures in docs/figures.json, and writes the tables of docs/benchmarks.md and its plots from that.

use std::collections::BTreeMap;
use std::fs;

use lacuna_lab::workspace;
use serde::{Deserialize, Serialize};

use crate::measure::{Aim, Row, Spread};
use crate::plot;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Native,
    /// Whole sessions, on the host's own KVM.
    Kvm,
    /// In the lab.
    Emulated,
    /// It is counted, and not measured.
    Source,
}

/// One benchmark's latest run.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub place: Place,
    machine: String,
    pub rows: Vec<Row>,
}

pub type Figures = BTreeMap<String, Figure>;

impl Figure {
    pub fn new(place: Place, rows: Vec<Row>) -> Self {
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap();
        let model =
            processors.lines().find_map(|line| line.strip_prefix("model name\t: ")).unwrap();
        let cores = std::thread::available_parallelism().unwrap();
        Self { place, machine: format!("{cores} cores of {}", model.replace("(R)", "")), rows }
    }

    pub fn table(&self) -> String {
        let has_aims = self.rows.iter().any(|row| row.work.aim.is_some());
        let has_papers = self.rows.iter().any(|row| row.work.paper.is_some());
        let line = |cells: [&str; 6]| {
            let is_shown = [true, true, true, true, has_aims, has_papers];
            let shown = cells.into_iter().zip(is_shown).filter(|cell| cell.1);
            shown.map(|(cell, _)| format!("| {cell} ")).collect::<String>() + "|\n"
        };
        let mut text =
            line(["work", "Lacuna", "peer", "ratio", "aim", "paper"]) + &line(["---"; 6]);
        for row in &self.rows {
            let [ours, peer] = [row.lacuna, row.peer].map(|it| with_spread(it, &row.work.unit));
            let ratio = if row.ratio().is_finite() { number(row.ratio()) } else { String::new() };
            let paper = row.work.paper.as_deref().unwrap_or_default();
            text += &line([&row.work.work, &ours, &peer, &ratio, &aim(row), paper]);
        }
        let runs = Spread::of(self.rows.iter().map(|row| row.runs as f64));
        let runs = match (runs.low, runs.high) {
            (_, 1.0) => "one run".into(),
            (low, high) if low == high => format!("{low} runs"),
            (low, high) => format!("{low} to {high} runs"),
        };
        match self.place {
            Place::Native => format!("{text}\n*Natively, on {}; {runs}.*\n", self.machine),
            Place::Kvm => format!("{text}\n*Under KVM, on {}; {runs}.*\n", self.machine),
            Place::Emulated => format!("{text}\n*In emulation, on {}; {runs}.*\n", self.machine),
            Place::Source => text,
        }
    }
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

/// A figure's table lies between the comments `<!-- NAME -->` and `<!-- end -->`. Other figures stay as they were.
pub fn keep(name: &str, figure: Figure) {
    let path = |name| workspace().join("docs").join(name);
    let mut figures: Figures =
        serde_json::from_slice(&fs::read(path("figures.json")).unwrap()).unwrap();
    figures.insert(name.into(), figure);
    fs::write(path("figures.json"), serde_json::to_string_pretty(&figures).unwrap() + "\n")
        .unwrap();

    let mut page = fs::read_to_string(path("benchmarks.md")).unwrap();
    for (name, figure) in &figures {
        let opening = format!("<!-- {name} -->\n");
        if let Some(start) = page.find(&opening).map(|at| at + opening.len()) {
            let len = page[start..].find("<!-- end -->").unwrap();
            page.replace_range(start..start + len, &figure.table());
        }
    }
    fs::write(path("benchmarks.md"), page).unwrap();
    fs::write(path("density.svg"), plot::density(&figures["density"].rows)).unwrap();
    fs::write(path("aims.svg"), plot::aims(&figures)).unwrap();
}
