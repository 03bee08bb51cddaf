//! The ways to end a session, each tried on memory and disk.

use anyhow::Result;

use crate::SearchableHost;
use crate::report::{ControlResult, ExperimentResult, KernelKind};
use crate::scripts::{MONITOR, UNTIL_ERASED, WARDEN, in_cgroup, kill_both};
use crate::trial::{POWER_OFF, Residue, Trial, TrialEnding, lacuna_on, qemu_on};

pub const IMAGE: &str = "marked.raw";
pub const CHANNELS: [&str; 2] = ["memory", "disk"];
pub const CONTROL: &str = "`qemu -snapshot`";
/// The exit status after SIGKILL.
pub const KILLED: u8 = 137;

const KEEP_CORES: &str = "echo '|/bin/dd of=/var/tmp/core' >/proc/sys/kernel/core_pattern";
const STARVE: &str = "cd /sys/fs/cgroup/starved; echo 1 >memory.oom.group; echo 0 >memory.swap.max
    echo 4M >memory.max; grep -q '^oom_group_kill [1-9]' memory.events";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EndingKind {
    PowerOff,
    Escape,
    Stop,
    Terminate,
    HangUp,
    Abort,
    KillWarden,
    KillMonitor,
    KillAll,
    OutOfMemory,
    /// The host is gone afterwards.
    HostOff,
}

impl EndingKind {
    /// Those after which a stock kernel must be clean too.
    pub const SURVIVED: [Self; 8] = [
        Self::PowerOff,
        Self::Escape,
        Self::Stop,
        Self::Terminate,
        Self::HangUp,
        Self::Abort,
        Self::KillWarden,
        Self::KillMonitor,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PowerOff => "power-off",
            Self::Escape => "Ctrl-] twice",
            Self::Stop => "lacuna stop",
            Self::Terminate => "SIGTERM",
            Self::HangUp => "SIGHUP",
            Self::Abort => "abort",
            Self::KillWarden => "warden killed",
            Self::KillMonitor => "monitor killed",
            Self::KillAll => "all killed",
            Self::OutOfMemory => "OOM killer",
            Self::HostOff => "host forced off",
        }
    }

    /// Returns whether the session's exit status was this ending's, and what is left.
    fn end(self, trial: Trial) -> Result<(bool, Residue)> {
        let (script, expected) = match self {
            Self::PowerOff => ("poweroff\n".into(), 0),
            Self::Escape => ("\x1d\x1d".into(), 0),
            Self::HostOff => ("/emulated/busybox poweroff -f".into(), 0),
            Self::Stop => ("as-tester lacuna stop".into(), 0),
            Self::Terminate => (format!("kill -TERM {WARDEN} {MONITOR}"), 143),
            Self::HangUp => (format!("kill -HUP {WARDEN}"), 129),
            // A panic aborts. This host would keep a core dump.
            Self::Abort => (format!("{KEEP_CORES}; kill -ABRT {MONITOR}"), 1),
            Self::KillWarden => {
                (format!("kill -KILL {WARDEN}; {}", until_the_monitor_is_gone()), KILLED)
            }
            Self::KillMonitor => (format!("kill -KILL {MONITOR}"), 1),
            Self::KillAll => (kill_both(), KILLED),
            Self::OutOfMemory => (format!("{STARVE}; {}", until_the_monitor_is_gone()), KILLED),
        };
        let (status, left) = trial.end(match self {
            Self::PowerOff | Self::Escape => TrialEnding::Type(&script),
            Self::HostOff => TrialEnding::TurnOff(&script),
            _ => TrialEnding::Run(&script),
        })?;
        Ok((status == expected, left))
    }

    /// Returns a finding for each of [`CHANNELS`].
    pub fn try_on(
        self,
        host: &SearchableHost,
        kernel: KernelKind,
    ) -> Result<[ExperimentResult; 2]> {
        if kernel == KernelKind::Modules {
            host.sh("[ -e /dev/lacuna ] || load-modules")?;
        }
        let doctor = format!("as-tester lacuna doctor --json /images/{IMAGE}");
        let diagnosis = host.diagnose(&doctor)?;
        let [memory, disk] = [diagnosis.channel("memory")?, diagnosis.channel("disk")?];
        let cgroup = if self == Self::OutOfMemory { in_cgroup("starved", 400) } else { ":".into() };
        let command = format!("{cgroup}; as-tester \"{}\"", lacuna_on(&format!("/images/{IMAGE}")));
        // Small pages are the harder case on a stock kernel, and the module chooses its own.
        let trial = Trial::start(host, || host.enter(&command), kernel == KernelKind::Modules)?;
        let keys = trial.find_keys()?;
        let (ended_so, Residue { of_ram, of_writes, of_reads }) = self.end(trial)?;
        let finding = |channel, level, found| ExperimentResult {
            level,
            found,
            is_complete: ended_so,
            may_stay_in_ram: self == Self::KillAll && memory.warns_of_kills(),
            ..ExperimentResult::unfinished(channel, kernel, self.name())
        };
        let disk = ExperimentResult {
            keys_left: Some(host.search_keys(keys.found)?),
            has_lost_sight_of_keys: !keys.are_complete,
            ..finding("disk", disk.level.clone(), [of_writes, of_reads].into_iter().sum())
        };
        Ok([finding("memory", memory.level.clone(), of_ram), disk])
    }
}

fn until_the_monitor_is_gone() -> String {
    format!("while [ -e /proc/{MONITOR} ]; do sleep 0.1; done; {UNTIL_ERASED}")
}

/// The same trial without Lacuna, for each of [`CHANNELS`]. It must show that each place is searched.
pub fn control(host: &SearchableHost) -> Result<[ControlResult; 2]> {
    let command = qemu_on(&format!("/images/{IMAGE},format=raw"));
    let (_, left) = Trial::start(host, || host.enter(&command), false)?.end(POWER_OFF)?;
    let Residue { of_ram, of_writes, of_reads } = left;
    Ok([
        ControlResult {
            name: CONTROL,
            found: of_ram,
            is_complete: of_ram.ram > 0 && of_ram.swap > 0,
        },
        ControlResult {
            name: CONTROL,
            found: [of_writes, of_reads].into_iter().sum(),
            is_complete: of_writes.disk > 0 && of_reads.ram > 0,
        },
    ])
}
