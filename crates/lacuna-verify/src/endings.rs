//! The ways to end a session, each tried on memory and disk.

use anyhow::Result;

use crate::Host;
use crate::report::{Finding, Kernel};
use crate::scanner::Copies;
use crate::scripts::{MONITOR, UNTIL_ERASED, WARDEN, in_cgroup, kill_both};
use crate::trial::{Ending, POWER_OFF, Residue, Trial, lacuna_on, qemu_on};

pub const IMAGE: &str = "marked.raw";
pub const CONTROL: &str = "qemu -snapshot";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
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

impl Way {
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

    fn end(self, trial: Trial) -> Result<Residue> {
        let script = match self {
            Self::PowerOff => return Ok(trial.end(POWER_OFF)?.1),
            Self::Escape => return Ok(trial.end(Ending::Type("\x1d\x1d"))?.1),
            Self::HostOff => {
                return Ok(trial.end(Ending::TurnOff("/emulated/busybox poweroff -f"))?.1);
            }
            Self::Stop => "as-tester lacuna stop".into(),
            Self::Terminate => format!("kill -TERM {WARDEN} {MONITOR}"),
            Self::HangUp => format!("kill -HUP {WARDEN}"),
            // A panic aborts. This host would keep a core dump.
            Self::Abort => format!(
                "echo '|/bin/dd of=/var/tmp/core' >/proc/sys/kernel/core_pattern; kill -ABRT {MONITOR}"
            ),
            Self::KillWarden => format!(
                "kill -KILL {WARDEN}; while [ -e /proc/{MONITOR} ]; do sleep 0.1; done; {UNTIL_ERASED}"
            ),
            Self::KillMonitor => format!("kill -KILL {MONITOR}"),
            Self::KillAll => kill_both(),
            Self::OutOfMemory => format!(
                "cd /sys/fs/cgroup/starved; echo 1 >memory.oom.group; echo 0 >memory.swap.max
                echo 4M >memory.max; grep -q '^oom_group_kill [1-9]' memory.events; {UNTIL_ERASED}"
            ),
        };
        Ok(trial.end(Ending::Run(&script))?.1)
    }

    /// Returns the findings for `memory` and for `disk`.
    pub fn try_on(self, host: &Host, kernel: Kernel) -> Result<[Finding; 2]> {
        let doctor = format!("as-tester lacuna doctor --json /images/{IMAGE}");
        let [(memory, _), (disk, _)] =
            [host.finding(&doctor, "memory")?, host.finding(&doctor, "disk")?];
        let cgroup = if self == Self::OutOfMemory { in_cgroup("starved", 400) } else { ":".into() };
        let command = format!("{cgroup}; as-tester \"{}\"", lacuna_on(&format!("/images/{IMAGE}")));
        // Small pages are the harder case on a stock kernel, and the module chooses its own.
        let trial = Trial::start(host, || host.enter(&command), kernel == Kernel::Modules)?;
        let keys = trial.find_keys()?;
        let Residue { of_ram, of_writes, of_reads } = self.end(trial)?;
        let finding = |channel, level, found| Finding {
            channel,
            level,
            kernel,
            ending: self.name(),
            found,
            keys_left: Copies::NONE,
            has_lost_sight_of_keys: false,
            may_stay_in_ram: (self, kernel) == (Self::KillAll, Kernel::Stock),
        };
        let disk = Finding {
            keys_left: host.search_keys(keys.found)?,
            has_lost_sight_of_keys: !keys.are_complete,
            ..finding("disk", disk, [of_writes, of_reads].into_iter().sum())
        };
        Ok([finding("memory", memory, of_ram), disk])
    }
}

/// The same trial without Lacuna. Returns each kind of marker for `memory`, and for `disk`.
pub fn control(host: &Host) -> Result<[Vec<Copies>; 2]> {
    let command = qemu_on(&format!("/images/{IMAGE},format=raw"));
    let (_, left) = Trial::start(host, || host.enter(&command), false)?.end(POWER_OFF)?;
    Ok([vec![left.of_ram], vec![left.of_writes, left.of_reads]])
}
