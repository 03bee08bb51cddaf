//! Judges what was found against what is claimed, and shows it.

use std::fmt;

use serde::Serialize;

use crate::scanner::Copies;

const SCOPE: &str = "This checks this build on emulated hardware, not your own kernel and drivers.";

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
    #[serde(rename = "lacuna")]
    pub found: Copies,
    pub keys_left: Copies,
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
            found: Copies::NONE,
            keys_left: Copies::NONE,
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
            () if !is_exposed && finding.keys_left != Copies::NONE => Self::KeyLeft,
            () if !finding.is_complete => Self::NotCompleted,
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

#[derive(Serialize)]
pub struct VerifyReport {
    passed: bool,
    scope: &'static str,
    not_checked: &'static str,
    rows: Vec<Row>,
}

impl VerifyReport {
    pub(crate) fn new(not_checked: &'static str) -> Self {
        Self { passed: true, scope: SCOPE, not_checked, rows: Vec::new() }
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
        writeln!(out, "\nThe numbers count markers in the host's RAM, swap, disk and kernel log.")?;
        for alike in self.rows.chunk_by(|one, next| one.finding.channel == next.finding.channel) {
            let mut names: Vec<_> = alike.iter().map(|row| row.control.name).collect();
            names.dedup();
            writeln!(
                out,
                "The control for {} is {}.",
                alike[0].finding.channel,
                names.join("; then ")
            )?;
        }
        let result = match self.passed {
            true => "Every claim in this table holds.",
            false => "FAILED: not every claim in this table is shown to hold.",
        };
        writeln!(out, "\n{result}\n{SCOPE}\nNot checked: {}.", self.not_checked)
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
            (ExperimentResult { keys_left: IN_RAM, ..clean("disk", "sealed") }, SEEING),
            (ExperimentResult { has_lost_sight_of_keys: true, ..clean("disk", "sealed") }, SEEING),
            (ExperimentResult { is_complete: false, ..clean("disk", "sealed") }, SEEING),
            (clean("disk", "sealed"), ControlResult { is_complete: false, ..SEEING }),
            (clean("console", "exposed"), ControlResult::unfinished("a peer")),
        ];
        for (finding, control) in cases {
            let mut report = VerifyReport::new("the rest");
            report.add(finding, control);
            report.add(clean("memory", "sealed"), SEEING);
            assert!(!report.has_passed() && report.to_string().contains("FAILED"));
        }
    }
}
