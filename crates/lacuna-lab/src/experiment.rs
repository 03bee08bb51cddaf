//! The trial of `lacuna verify`, for tests.

use std::path::Path;

pub use lacuna_verify::scripts::{FILL, MONITOR, UNTIL_ERASED, WARDEN, kill_both, kill_cgroup};
use lacuna_verify::trial::{self, write_image};
pub use lacuna_verify::trial::{POWER_OFF, Residue, TrialEnding};

use crate::{Lab, Process, keys, must, native_sh};

/// Unlike `as-tester`, it keeps the limit on locked memory.
pub const AS_TESTER: &str = "setpriv --reuid tester --regid tester --init-groups";

pub fn lacuna() -> String {
    trial::lacuna_on("/images/marked.qcow2")
}

pub fn as_user() -> String {
    format!("as-tester \"{}\"", lacuna())
}

pub fn make_image(folder: &Path) {
    must(write_image(&folder.join("raw")));
    native_sh(folder, "qemu-img convert -f raw -O qcow2 raw marked.qcow2; rm raw");
}

pub struct Trial<'a>(&'a Lab, trial::Trial<'a>);

impl<'a> Trial<'a> {
    /// Without `huge_pages`, the host gives guests only small pages, which compaction moves.
    pub fn start(lab: &'a Lab, command: &str, huge_pages: bool) -> Self {
        Self::start_with(lab, || Process(must(lab.0.enter(command))), huge_pages)
    }

    /// `enter` starts the session, and returns its shell.
    pub fn start_with(lab: &'a Lab, enter: impl FnOnce() -> Process<'a>, huge_pages: bool) -> Self {
        Self(lab, must(trial::Trial::start(&lab.0, || Ok(enter().0), huge_pages)))
    }

    /// Returns the exit status, and what is left once the command has exited.
    pub fn end(self, ending: TrialEnding) -> (u8, Residue) {
        must(self.1.end(ending))
    }

    /// As [`Trial::end`], for Lacuna. Neither half of any key may remain.
    pub fn end_and_lose_key(self, ending: TrialEnding) -> (u8, Residue) {
        let (keys, lab) = (must(self.1.find_keys()), self.0);
        assert!(keys.are_complete, "{} keys were found", keys.found.len());
        let outcome = self.end(ending);
        keys::assert_gone(lab, keys.found);
        outcome
    }
}

/// A channel's level, and its reason.
pub fn finding(lab: &Lab, prefix: &str, channel: &str) -> (String, String) {
    let diagnosis = must(lab.0.diagnose(&format!("{prefix} lacuna doctor --json")));
    let finding = must(diagnosis.channel(channel)).clone();
    (finding.level, finding.reason)
}
