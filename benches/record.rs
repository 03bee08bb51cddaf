//! Keeps the figures in docs/figures.json, and writes the docs' tables and plots from that.

use std::collections::BTreeMap;
use std::fs;

use lacuna_lab::workspace;
use serde::{Deserialize, Serialize};

use crate::measure::Row;
use crate::{plot, table};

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

impl Place {
    pub fn words(self) -> &'static str {
        match self {
            Self::Native => "natively",
            Self::Kvm => "under KVM",
            Self::Emulated => "in emulation",
            Self::Source => "in the source",
        }
    }
}

/// One benchmark's latest run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Figure {
    pub place: Place,
    pub machine: String,
    pub rows: Vec<Row>,
}

pub type Figures = BTreeMap<String, Figure>;

pub fn this_machine() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: ")).unwrap();
    let cores = std::thread::available_parallelism().unwrap();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let series = Vec::from_iter(release.split(['.', '-']).take(2)).join(".");
    format!("{cores} cores of {} with Linux {series}", model.replace("(R)", ""))
}

/// Replaces what lies between the comments `<!-- NAME -->` and `<!-- end -->`.
fn fill(page: &mut String, name: &str, table: &str) {
    let opening = format!("<!-- {name} -->\n");
    if let Some(start) = page.find(&opening).map(|at| at + opening.len()) {
        let len = page[start..].find("<!-- end -->").unwrap();
        page.replace_range(start..start + len, table);
    }
}

/// Other figures stay as they were.
pub fn keep(name: &str, figure: &Figure) {
    let path = |name| workspace().join("docs").join(name);
    let mut figures: Figures =
        serde_json::from_slice(&fs::read(path("figures.json")).unwrap()).unwrap();
    figures.insert(name.into(), figure.clone());
    fs::write(path("figures.json"), serde_json::to_string_pretty(&figures).unwrap() + "\n")
        .unwrap();

    for file in ["performance.md", "benchmarks.md"].map(path) {
        let mut page = fs::read_to_string(&file).unwrap();
        fill(&mut page, "headlines", &table::headlines(&figures));
        figures.iter().for_each(|(name, it)| fill(&mut page, name, &table::of_figure(it)));
        fs::write(file, page).unwrap();
    }
    fs::write(path("density.svg"), plot::density(&figures["density"].rows)).unwrap();
    fs::write(path("aims.svg"), plot::aims(&figures)).unwrap();
}
