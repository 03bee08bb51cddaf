//! Measures a piece of work beside its peer.

use std::time::Instant;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    /// Times the peer's figure.
    AtMost(f64),
    AtLeast(f64),
    /// In the row's unit.
    Under(f64),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Work {
    pub work: String,
    pub unit: String,
    pub aim: Option<Aim>,
    /// What the paper that has this experiment reports.
    pub paper: Option<String>,
}

pub fn work(name: impl Into<String>, unit: &str) -> Work {
    Work { work: name.into(), unit: unit.into(), aim: None, paper: None }
}

impl Work {
    pub fn aim(self, aim: Aim) -> Self {
        Self { aim: Some(aim), ..self }
    }

    pub fn paper(self, figure: &str) -> Self {
        Self { paper: Some(figure.into()), ..self }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Self { low: values[0], median: values[values.len() / 2], high: values[values.len() - 1] }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub work: Work,
    pub runs: usize,
    pub lacuna: Spread,
    pub peer: Option<Spread>,
}

impl Row {
    pub fn new(work: Work, ours: &[f64], peer: &[f64]) -> Self {
        Self { peer: Some(Spread::of(peer.iter().copied())), ..Self::alone(work, ours) }
    }

    /// For work that no other program does.
    pub fn alone(work: Work, ours: &[f64]) -> Self {
        let lacuna = Spread::of(ours.iter().copied());
        // A run that is cut short has still shown this much.
        eprintln!("{}: {} {}", work.work, lacuna.median, work.unit);
        Self { work, runs: ours.len(), lacuna, peer: None }
    }

    /// Not a number without a peer.
    pub fn peers_median(&self) -> f64 {
        self.peer.map_or(f64::NAN, |it| it.median)
    }

    pub fn ratio(&self) -> f64 {
        self.lacuna.median / self.peers_median()
    }

    pub fn misses_its_aim(&self) -> bool {
        self.work.aim.is_some_and(|aim| match aim {
            Aim::AtMost(ratio) => self.ratio() > ratio,
            Aim::AtLeast(ratio) => self.ratio() < ratio,
            Aim::Under(limit) => self.lacuna.median >= limit,
        })
    }
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Takes turns between Lacuna and its peer. Each turn measures all `N` pieces of work.
pub fn compare<const N: usize>(
    repeats: usize,
    works: [Work; N],
    mut ours: impl FnMut() -> [f64; N],
    mut peer: impl FnMut() -> [f64; N],
) -> Vec<Row> {
    let samples: Vec<_> = (0..repeats).map(|_| [ours(), peer()]).collect();
    let side = |side: usize, row: usize| Vec::from_iter(samples.iter().map(|it| it[side][row]));
    (0..).zip(works).map(|(row, work)| Row::new(work, &side(0, row), &side(1, row))).collect()
}
