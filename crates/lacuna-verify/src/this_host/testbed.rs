//! What the experiments on this host share: Lacuna itself, the scanner, and a folder.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::client::ScannerClient;
use super::markers::{Counts, Form, Marker};
use super::protocol::Place;
use super::shell::{MarkedShell, ShellKind};
use crate::diagnosis::{ChannelFinding, Diagnosis};
use crate::endings::EndingKind;
use crate::report::{ControlResult, ExperimentResult, KernelKind};
use crate::scanner::Copies;

/// While it is set, Lacuna ignores the outcomes of earlier runs, and shows the screen only from its first choice of buffer.
pub const VERIFYING: &str = "LACUNA_VERIFYING";

pub struct Testbed<'a> {
    pub lacuna: &'a Path,
    pub scanner: ScannerClient,
    /// On the disk that sessions write to.
    pub folder: PathBuf,
    pub kernel: KernelKind,
    /// A control that has ended would then have left nothing.
    pub zeroes_freed_pages: bool,
    pub say: fn(&str),
}

/// A row of the report, whose markers are still to be sought in swap.
pub struct Observation {
    pub finding: ExperimentResult,
    pub markers: Vec<Marker>,
    pub control: ControlResult,
}

pub fn lacuna_command(lacuna: &Path, arguments: &str) -> Command {
    let mut command = Command::new(lacuna);
    command.args(arguments.split_whitespace()).env(VERIFYING, "1");
    command
}

pub fn diagnose(lacuna: &Path, options: &[&OsStr]) -> Result<Diagnosis> {
    let doctor = lacuna_command(lacuna, "doctor --json").args(options).output()?;
    let errors = String::from_utf8_lossy(&doctor.stderr);
    anyhow::ensure!(doctor.status.success(), "{}", errors.trim().trim_start_matches("lacuna: "));
    Diagnosis::parse(&doctor.stdout)
}

impl Testbed<'_> {
    pub fn count_in_ram(&self, forms: &[Form]) -> Result<Counts> {
        self.scanner.count(Place::Ram, forms)
    }

    /// The harshest ending after which nothing may be left.
    pub fn harshest_ending(&self) -> EndingKind {
        match self.kernel {
            KernelKind::Stock => EndingKind::PowerOff,
            KernelKind::Modules => EndingKind::KillAll,
        }
    }

    /// Its descriptor 3 is a file in the folder, which has no name.
    pub fn start_control(&self) -> Result<MarkedShell> {
        let mut sh = Command::new("sh");
        let mut shell = MarkedShell::start(
            sh.current_dir(&self.folder),
            ShellKind::Control,
            Some(&self.scanner),
        )?;
        shell.process.ask("exec 3>control; rm control")?;
        Ok(shell)
    }

    /// Returns what it leaves in RAM, or where the kernel would hide that, what it has there.
    pub fn end_control(&self, control: MarkedShell, forms: &[Form]) -> Result<Counts> {
        let running = self.zeroes_freed_pages.then(|| self.count_in_ram(forms)).transpose()?;
        control.end(EndingKind::KillAll)?;
        running.map_or_else(|| self.count_in_ram(forms), Ok)
    }

    /// A row whose session has ended as was meant. `memory` has the level that all the others depend on.
    pub fn finding(
        &self,
        channel: &'static str,
        ending: EndingKind,
        [own, memory]: [&ChannelFinding; 2],
        found: Copies,
    ) -> ExperimentResult {
        ExperimentResult {
            level: own.level.clone(),
            driver: own.driver.clone(),
            is_complete: true,
            found,
            may_stay_in_ram: [own, memory].iter().any(|it| is_warned_of(it, ending, found.ram)),
            ..self.unfinished(channel, ending, "").finding
        }
    }

    pub fn unfinished(
        &self,
        channel: &'static str,
        ending: EndingKind,
        control: &'static str,
    ) -> Observation {
        // A search for keys by their structure would return what it has read.
        let keys_left: Option<Copies> = None;
        let finding = ExperimentResult::unfinished(channel, self.kernel, ending.name());
        Observation {
            finding: ExperimentResult { keys_left, ..finding },
            markers: Vec::new(),
            control: ControlResult::unfinished(control),
        }
    }
}

/// Whether `doctor` has said that this experiment could leave so many markers in RAM.
fn is_warned_of(finding: &ChannelFinding, ending: EndingKind, markers: usize) -> bool {
    /// Far fewer than a guest has in its RAM, so a wipe that is missing cannot pass for these.
    const FIT_IN_REGISTERS: usize = 512;
    finding.reason.contains("compaction can")
        || match ending {
            EndingKind::KillAll => finding.warns_of_kills(),
            EndingKind::KillMonitor => {
                finding.reason.contains("saved registers unwiped") && markers <= FIT_IN_REGISTERS
            }
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use EndingKind::{KillAll, KillMonitor, PowerOff};

    use super::*;

    fn excuses(reason: &str, ending: EndingKind, markers: usize) -> bool {
        let finding =
            serde_json::json!({ "channel": "memory", "level": "scrubbed", "reason": reason });
        is_warned_of(&serde_json::from_value(finding).unwrap(), ending, markers)
    }

    #[test]
    fn only_an_event_that_doctor_names_excuses_markers() {
        let stock =
            "the kernel frees its saved registers unwiped. If both are killed at once, all stays";
        assert!(excuses(stock, KillAll, 100_000) && excuses(stock, KillMonitor, 8));
        assert!(!excuses(stock, KillMonitor, 100_000) && !excuses(stock, PowerOff, 1));
        assert!(excuses("memory compaction can leave a copy", PowerOff, 100_000));
        assert!(!excuses("It is pinned.", KillAll, 1));
    }
}
