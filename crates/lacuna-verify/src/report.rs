//! Judges what was found against what is claimed, and shows it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::scanner::Copies;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum KernelKind {
    Stock,
    /// With Lacuna's.
    Modules,
}

/// What one session left of one channel.
#[derive(Serialize)]
pub struct ExperimentResult {
    pub channel: &'static str,
    pub kernel: KernelKind,
    pub ending: &'static str,
    /// As `doctor` gave it, in that host.
    pub level: String,
    /// As `doctor` gave it. Only a real host's rows have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    #[serde(rename = "lacuna")]
    pub found: Copies,
    /// `None` on a real host, where a search for keys would return what it has read.
    pub keys_left: Option<Copies>,
    /// The running session's markers were not found where they had to be, so the search cannot read that place.
    #[serde(skip)]
    pub has_lost_sight_of_markers: bool,
    /// The running session's keys were not all found, so their absence afterwards shows nothing.
    #[serde(skip)]
    pub has_lost_sight_of_keys: bool,
    /// The ending is the event that `scrubbed` names.
    #[serde(skip)]
    pub may_stay_in_ram: bool,
    /// The session ran, and ended in the way that was meant.
    #[serde(skip)]
    pub is_complete: bool,
}

impl ExperimentResult {
    pub fn unfinished(channel: &'static str, kernel: KernelKind, ending: &'static str) -> Self {
        Self {
            channel,
            kernel,
            ending,
            level: "unknown".into(),
            driver: None,
            found: Copies::NONE,
            keys_left: Some(Copies::NONE),
            has_lost_sight_of_markers: false,
            has_lost_sight_of_keys: false,
            may_stay_in_ram: false,
            is_complete: false,
        }
    }
}

/// What the same work left without Lacuna.
#[derive(Clone, Copy, Serialize)]
pub struct ControlResult {
    #[serde(rename = "control_is")]
    pub name: &'static str,
    #[serde(rename = "control")]
    pub found: Copies,
    /// It found markers wherever it had to.
    #[serde(skip)]
    pub is_complete: bool,
}

impl ControlResult {
    pub fn unfinished(name: &'static str) -> Self {
        Self { name, found: Copies::NONE, is_complete: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Holds,
    LeftAsStated,
    NotClaimed,
    MarkersLeft,
    KeyLeft,
    Exposed,
    NotCompleted,
    MarkersNotFound,
    KeyNotFound,
    ControlFoundNothing,
}

impl Verdict {
    fn of(finding: &ExperimentResult, control: ControlResult) -> Self {
        let ExperimentResult { channel, found, .. } = *finding;
        let is_excused = finding.may_stay_in_ram && finding.level == "scrubbed";
        let is_exposed = finding.level == "exposed";
        match () {
            () if is_exposed && matches!(channel, "memory" | "disk") => Self::Exposed,
            () if !is_exposed && found.outside_ram() > 0 => Self::MarkersLeft,
            () if !is_exposed && !is_excused && found.ram > 0 => Self::MarkersLeft,
            () if !is_exposed && finding.keys_left.is_some_and(|it| it != Copies::NONE) => {
                Self::KeyLeft
            }
            () if !finding.is_complete => Self::NotCompleted,
            () if finding.has_lost_sight_of_markers => Self::MarkersNotFound,
            () if finding.has_lost_sight_of_keys => Self::KeyNotFound,
            () if !control.is_complete => Self::ControlFoundNothing,
            () if is_exposed => Self::NotClaimed,
            () if found.ram > 0 => Self::LeftAsStated,
            () => Self::Holds,
        }
    }

    fn is_failure(self) -> bool {
        !matches!(self, Self::Holds | Self::LeftAsStated | Self::NotClaimed)
    }

    fn words(self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::LeftAsStated => "as doctor warns",
            Self::NotClaimed => "no claim",
            Self::MarkersLeft => "FAILS",
            Self::KeyLeft => "FAILS: key left",
            Self::Exposed => "FAILS: exposed",
            Self::NotCompleted => "UNPROVEN: broke off",
            Self::MarkersNotFound => "UNPROVEN: unread",
            Self::KeyNotFound => "UNPROVEN: no key",
            Self::ControlFoundNothing => "UNPROVEN: control",
        }
    }
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    finding: ExperimentResult,
    #[serde(flatten)]
    control: ControlResult,
    verdict: Verdict,
}

/// A real host, as a bug report needs it.
#[derive(Serialize)]
pub struct MachineDescription {
    pub lacuna: &'static str,
    pub system: String,
    pub kernel: String,
    pub lockdown: String,
    pub processor: String,
    pub searched: String,
    pub unread: Vec<String>,
}

/// What all of a channel's rows show together.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelOutcome {
    pub channel: String,
    pub driver: Option<String>,
    pub passed: bool,
}

#[derive(Serialize)]
pub struct VerifyReport {
    passed: bool,
    scope: &'static str,
    not_checked: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) machine: Option<MachineDescription>,
    rows: Vec<Row>,
}

impl VerifyReport {
    pub(crate) fn new(scope: &'static str, not_checked: &'static str) -> Self {
        Self { passed: true, scope, not_checked, machine: None, rows: Vec::new() }
    }

    /// Rows of one channel stay together.
    pub(crate) fn add(&mut self, finding: ExperimentResult, control: ControlResult) {
        let verdict = Verdict::of(&finding, control);
        self.passed &= !verdict.is_failure();
        let last_alike = self.rows.iter().rposition(|row| row.finding.channel == finding.channel);
        let row = Row { finding, control, verdict };
        self.rows.insert(last_alike.map_or(self.rows.len(), |last| last + 1), row);
    }

    pub fn has_passed(&self) -> bool {
        self.passed
    }

    fn by_channel(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|one, next| one.finding.channel == next.finding.channel)
    }

    /// A channel has none if it has no claim, or if its rows prove nothing.
    pub(crate) fn outcomes(&self) -> Vec<ChannelOutcome> {
        let outcome = |rows: &[Row]| {
            let has = |verdict| rows.iter().any(|row| row.verdict == verdict);
            let passed = has(Verdict::Holds) && !rows.iter().any(|row| row.verdict.is_failure());
            let ExperimentResult { channel, driver, .. } = &rows[0].finding;
            (passed || has(Verdict::MarkersLeft)).then(|| ChannelOutcome {
                channel: (*channel).into(),
                driver: driver.clone(),
                passed,
            })
        };
        self.by_channel().filter_map(outcome).collect()
    }
}

impl KernelKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Modules => "modules",
        }
    }
}

impl fmt::Display for VerifyReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut line = |[channel, kernel, ending, level, ours, control, result]: [&str; 7]| {
            writeln!(
                out,
                "{channel:<10}{kernel:<8}{ending:<16}{level:<9}{ours:>8}{control:>9}  {result}"
            )
        };
        line(["CHANNEL", "KERNEL", "ENDING", "LEVEL", "LACUNA", "CONTROL", "RESULT"])?;
        for Row { finding, control, verdict, .. } in &self.rows {
            let ExperimentResult { channel, kernel, ending, level, found, .. } = finding;
            let [ours, control] = [*found, control.found].map(|copies| copies.total().to_string());
            line([channel, kernel.name(), ending, level, &ours, &control, verdict.words()])?;
        }
        writeln!(out)?;
        match &self.machine {
            None => writeln!(
                out,
                "The numbers count markers in the host's RAM, swap, disk and kernel log."
            )?,
            Some(_) => writeln!(
                out,
                "The numbers count markers in RAM, in swap and in the file of the disk's writes."
            )?,
        }
        self.write_controls(out)?;
        self.machine.iter().try_for_each(|machine| self.write_machine(out, machine))?;
        let result = match self.passed {
            true => "Every claim in this table holds.",
            false => "FAILED: not every claim in this table is shown to hold.",
        };
        writeln!(out, "\n{result}\n{}\nNot checked: {}.", self.scope, self.not_checked)
    }
}

impl VerifyReport {
    fn write_controls(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let describe = |rows: &[Row]| {
            let mut names: Vec<_> = rows.iter().map(|row| row.control.name).collect();
            names.dedup();
            (rows[0].finding.channel, names.join("; then "))
        };
        let controls: Vec<_> = self.by_channel().map(describe).collect();
        for alike in controls.chunk_by(|one, next| one.1 == next.1) {
            let channels: Vec<_> = alike.iter().map(|(channel, _)| *channel).collect();
            writeln!(out, "The control for {} is {}.", channels.join(", "), alike[0].1)?;
        }
        Ok(())
    }

    fn write_machine(&self, out: &mut fmt::Formatter, machine: &MachineDescription) -> fmt::Result {
        let MachineDescription { lacuna, system, kernel, lockdown, processor, searched, unread } =
            machine;
        let drivers: Vec<_> =
            self.by_channel().filter_map(|rows| rows[0].finding.driver.as_deref()).collect();
        writeln!(out, "\nLacuna {lacuna} on {system}, Linux {kernel}, lockdown {lockdown}")?;
        writeln!(out, "Processor: {processor}\nDrivers: {}", drivers.join(", "))?;
        writeln!(out, "Searched: {searched}\nCould not read:")?;
        unread.iter().try_for_each(|place| writeln!(out, "- {place}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN_RAM: Copies = Copies { ram: 3, ..Copies::NONE };
    const IN_SWAP: Copies = Copies { swap: 1, ..Copies::NONE };
    const SEEING: ControlResult =
        ControlResult { name: "a peer", found: IN_RAM, is_complete: true };

    fn clean(channel: &'static str, level: &str) -> ExperimentResult {
        let unfinished = ExperimentResult::unfinished(channel, KernelKind::Stock, "power-off");
        ExperimentResult { level: level.into(), is_complete: true, ..unfinished }
    }

    #[test]
    fn only_the_named_event_excuses_only_ram_and_only_below_sealed() {
        let verdict = |level, may_stay_in_ram, found| {
            Verdict::of(
                &ExperimentResult { may_stay_in_ram, found, ..clean("memory", level) },
                SEEING,
            )
        };
        assert_eq!(verdict("scrubbed", false, Copies::NONE), Verdict::Holds);
        assert_eq!(verdict("scrubbed", true, IN_RAM), Verdict::LeftAsStated);
        assert_eq!(verdict("scrubbed", false, IN_RAM), Verdict::MarkersLeft);
        assert_eq!(verdict("scrubbed", true, IN_SWAP), Verdict::MarkersLeft);
        assert_eq!(verdict("sealed", true, IN_RAM), Verdict::MarkersLeft);
    }

    #[test]
    fn memory_and_disk_may_not_be_exposed_and_other_channels_may() {
        let verdict = |channel| {
            Verdict::of(&ExperimentResult { found: IN_RAM, ..clean(channel, "exposed") }, SEEING)
        };
        let verdicts = ["memory", "disk", "console"].map(verdict);
        assert_eq!(verdicts, [Verdict::Exposed, Verdict::Exposed, Verdict::NotClaimed]);
    }

    #[test]
    fn a_key_left_or_never_seen_a_broken_session_and_a_blind_control_each_fail_the_report() {
        let cases = [
            (ExperimentResult { keys_left: Some(IN_RAM), ..clean("disk", "sealed") }, SEEING),
            (ExperimentResult { has_lost_sight_of_keys: true, ..clean("disk", "sealed") }, SEEING),
            (
                ExperimentResult { has_lost_sight_of_markers: true, ..clean("disk", "sealed") },
                SEEING,
            ),
            (ExperimentResult { is_complete: false, ..clean("disk", "sealed") }, SEEING),
            (clean("disk", "sealed"), ControlResult { is_complete: false, ..SEEING }),
            (clean("console", "exposed"), ControlResult::unfinished("a peer")),
        ];
        for (finding, control) in cases {
            let mut report = VerifyReport::new("Here.", "the rest");
            report.add(finding, control);
            report.add(clean("memory", "sealed"), SEEING);
            assert!(!report.has_passed() && report.to_string().contains("FAILED"));
        }
    }

    #[test]
    fn a_channel_passes_only_if_all_its_rows_do_and_fails_only_if_markers_are_left() {
        let outcome = |rows: Vec<ExperimentResult>, control| {
            let mut report = VerifyReport::new("Here.", "the rest");
            rows.into_iter().for_each(|row| report.add(row, control));
            report.outcomes().pop().map(|it| it.passed)
        };
        let holds = || clean("display", "scrubbed");
        let left = || ExperimentResult { found: IN_RAM, ..holds() };
        let excused = || ExperimentResult { may_stay_in_ram: true, ..left() };
        let unread = || ExperimentResult { has_lost_sight_of_markers: true, ..holds() };
        assert_eq!(outcome(vec![holds(), excused()], SEEING), Some(true));
        assert_eq!(outcome(vec![holds(), left(), unread()], SEEING), Some(false));
        assert_eq!(outcome(vec![excused()], SEEING), None);
        assert_eq!(outcome(vec![holds(), unread()], SEEING), None);
        assert_eq!(outcome(vec![holds()], ControlResult::unfinished("a peer")), None);
        assert_eq!(outcome(vec![clean("console", "exposed")], SEEING), None);
    }
}
