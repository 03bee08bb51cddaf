//! Judges what was found against what is claimed, and shows it.

use std::fmt;

use serde::Serialize;

use crate::scanner::Copies;

const SCOPE: &str = "This checks this build of Lacuna on emulated hardware, with Debian's kernel. \
    It does not check your own kernel, drivers or desktop: `lacuna doctor` gives their levels.";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernel {
    Stock,
    /// With Lacuna's.
    Modules,
}

/// What one session left of one channel.
#[derive(Serialize)]
pub struct Finding {
    pub channel: &'static str,
    pub kernel: Kernel,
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
    KeyNotFound,
    ControlFoundNothing,
}

impl Verdict {
    /// `control` has the copies of each kind of marker.
    fn of(finding: &Finding, control: &[Copies]) -> Self {
        let Finding { channel, found, .. } = *finding;
        let is_excused = finding.may_stay_in_ram && finding.level == "scrubbed";
        let is_exposed = finding.level == "exposed";
        match () {
            () if is_exposed && matches!(channel, "memory" | "disk") => Self::Exposed,
            () if !is_exposed && found.outside_ram() > 0 => Self::MarkersLeft,
            () if !is_exposed && !is_excused && found.ram > 0 => Self::MarkersLeft,
            () if !is_exposed && finding.keys_left != Copies::NONE => Self::KeyLeft,
            () if finding.has_lost_sight_of_keys => Self::KeyNotFound,
            () if control.is_empty() || control.contains(&Copies::NONE) => {
                Self::ControlFoundNothing
            }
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
            Self::KeyNotFound => "UNPROVEN: no key",
            Self::ControlFoundNothing => "UNPROVEN: control",
        }
    }
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    finding: Finding,
    control: Copies,
    control_is: &'static str,
    verdict: Verdict,
}

#[derive(Serialize)]
pub struct Report {
    passed: bool,
    scope: &'static str,
    rows: Vec<Row>,
}

impl Report {
    pub(crate) fn new() -> Self {
        Self { passed: true, scope: SCOPE, rows: Vec::new() }
    }

    /// Rows of one channel stay together.
    pub(crate) fn add(&mut self, finding: Finding, control_is: &'static str, control: &[Copies]) {
        let verdict = Verdict::of(&finding, control);
        self.passed &= !verdict.is_failure();
        let last_alike = self.rows.iter().rposition(|row| row.finding.channel == finding.channel);
        let row = Row { finding, control: control.iter().copied().sum(), control_is, verdict };
        self.rows.insert(last_alike.map_or(self.rows.len(), |last| last + 1), row);
    }

    pub fn has_passed(&self) -> bool {
        self.passed
    }
}

impl Kernel {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Modules => "modules",
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut line = |[channel, kernel, ending, level, ours, control, result]: [&str; 7]| {
            writeln!(
                out,
                "{channel:<10}{kernel:<8}{ending:<16}{level:<9}{ours:>8}{control:>9}  {result}"
            )
        };
        line(["CHANNEL", "KERNEL", "ENDING", "LEVEL", "LACUNA", "CONTROL", "RESULT"])?;
        for Row { finding, control, verdict, .. } in &self.rows {
            let Finding { channel, kernel, ending, level, found, .. } = finding;
            let [ours, control] = [found, control].map(|copies| copies.total().to_string());
            line([channel, kernel.name(), ending, level, &ours, &control, verdict.words()])?;
        }
        writeln!(out, "\nThe numbers count markers in the host's RAM, swap, disk and kernel log.")?;
        for alike in self.rows.chunk_by(|one, next| one.finding.channel == next.finding.channel) {
            writeln!(
                out,
                "The control for {} is {}.",
                alike[0].finding.channel, alike[0].control_is
            )?;
        }
        let result =
            if self.passed { "Every claim holds." } else { "Not every claim is shown to hold." };
        writeln!(out, "\n{result}\n{}", SCOPE.replace("kernel. ", "kernel.\n").replace(": ", ":\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN_RAM: Copies = Copies { ram: 3, ..Copies::NONE };
    const IN_SWAP: Copies = Copies { swap: 1, ..Copies::NONE };

    fn clean(channel: &'static str, level: &str) -> Finding {
        Finding {
            channel,
            kernel: Kernel::Stock,
            ending: "power-off",
            level: level.into(),
            found: Copies::NONE,
            keys_left: Copies::NONE,
            has_lost_sight_of_keys: false,
            may_stay_in_ram: false,
        }
    }

    #[test]
    fn only_the_named_event_excuses_only_ram_and_only_below_sealed() {
        let verdict = |level, may_stay_in_ram, found| {
            Verdict::of(&Finding { may_stay_in_ram, found, ..clean("memory", level) }, &[IN_RAM])
        };
        assert_eq!(verdict("scrubbed", false, Copies::NONE), Verdict::Holds);
        assert_eq!(verdict("scrubbed", true, IN_RAM), Verdict::LeftAsStated);
        assert_eq!(verdict("scrubbed", false, IN_RAM), Verdict::MarkersLeft);
        assert_eq!(verdict("scrubbed", true, IN_SWAP), Verdict::MarkersLeft);
        assert_eq!(verdict("sealed", true, IN_RAM), Verdict::MarkersLeft);
    }

    #[test]
    fn memory_and_disk_may_not_be_exposed_and_other_channels_may() {
        let verdicts = ["memory", "disk", "console"].map(|channel| {
            Verdict::of(&Finding { found: IN_RAM, ..clean(channel, "exposed") }, &[IN_RAM])
        });
        assert_eq!(verdicts, [Verdict::Exposed, Verdict::Exposed, Verdict::NotClaimed]);
    }

    #[test]
    fn a_key_that_is_left_or_was_never_seen_and_a_blind_control_each_fail_the_report() {
        let cases = [
            (Finding { keys_left: IN_RAM, ..clean("disk", "sealed") }, [IN_RAM; 2]),
            (Finding { has_lost_sight_of_keys: true, ..clean("disk", "sealed") }, [IN_RAM; 2]),
            (clean("disk", "sealed"), [IN_RAM, Copies::NONE]),
            (clean("console", "exposed"), [Copies::NONE; 2]),
        ];
        for (finding, control) in cases {
            let mut report = Report::new();
            report.add(finding, "a peer", &control);
            report.add(clean("memory", "sealed"), "a peer", &[IN_RAM]);
            assert!(!report.has_passed() && report.to_string().contains("Not every claim"));
        }
    }
}
