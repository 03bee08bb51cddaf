//! This process's cgroup, and the systemd scope that it moves to.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::fs::{XattrFlags, setxattr};

const ROOT: &str = "/sys/fs/cgroup";

/// Below [`ROOT`].
fn own() -> Option<PathBuf> {
    let memberships = super::read("/proc/self/cgroup");
    memberships.lines().find_map(|line| Some(line.strip_prefix("0::/")?.into()))
}

/// The lowest value of a limit over this process's cgroup and those above it.
pub fn lowest_limit(file: &str) -> Option<u64> {
    let limit =
        |group: &Path| super::read(Path::new(ROOT).join(group).join(file)).trim().parse().ok();
    own()?.ancestors().filter_map(limit).min()
}

pub fn forbids_swap() -> bool {
    lowest_limit("memory.swap.max") == Some(0)
}

fn scope_name() -> String {
    format!("lacuna-{}.scope", std::process::id())
}

/// Asks systemd for a scope that cannot swap, and returns whether it agreed. The scope's name and
/// description, which the journal keeps, say only "Lacuna".
pub fn leave_for_own_scope() -> bool {
    // A cgroup that forbids swap was made for Lacuna, so its limit is meant for Lacuna too.
    let limit = lowest_limit("memory.max").filter(|_| forbids_swap()).unwrap_or(u64::MAX);
    let (pid, limit) = (std::process::id().to_string(), limit.to_string());
    let properties: [&[&str]; 6] = [
        &["PIDs", "au", "1", &pid],
        &["MemorySwapMax", "t", "0"],
        &["MemoryMax", "t", &limit],
        &["Delegate", "b", "true"],
        &["Description", "s", "Lacuna"],
        &["CollectMode", "s", "inactive-or-failed"],
    ];
    let asked = Command::new("busctl")
        .args([
            if rustix::process::geteuid().is_root() { "--system" } else { "--user" },
            "--timeout=10",
            "call",
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
        ])
        .args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"])
        .args([&scope_name(), "fail", &properties.len().to_string()])
        .args(properties.concat())
        .arg("0")
        .stdin(Stdio::null())
        .output();
    asked.is_ok_and(|output| output.status.success())
}

/// The cgroup of the processes that hold the session's memory. `systemd-oomd` kills one leaf cgroup at
/// a time, so the warden, in a leaf beside it, survives to wipe.
///
/// Both lie in one scope. Its ban on swap therefore holds until the warden is done, which that of a
/// scope whose last process has died would not.
pub struct SessionCgroup(PathBuf);

impl SessionCgroup {
    /// The first call moves this process into the scope. `None` without systemd or its memory controller.
    pub fn get() -> Option<&'static Self> {
        static CGROUP: LazyLock<Option<SessionCgroup>> =
            LazyLock::new(|| SessionCgroup::split(&enter_scope()?).ok());
        CGROUP.as_ref()
    }

    fn split(scope: &Path) -> io::Result<Self> {
        let [warden, session] = ["warden", "session"].map(|name| scope.join(name));
        fs::create_dir(&warden)?;
        fs::create_dir(&session)?;
        // A cgroup hands a controller down only once it has no process of its own.
        fs::write(warden.join("cgroup.procs"), "0")?;
        fs::write(scope.join("cgroup.subtree_control"), "+memory")?;
        // Killing the warden would free next to nothing, and could interrupt a wipe.
        let _unsupported = setxattr(&warden, "user.oomd_omit", b"1", XattrFlags::empty());
        Ok(Self(session))
    }

    /// The memory that the process allocates from now on is charged here.
    pub fn add(&self, pid: u32) -> io::Result<()> {
        fs::write(self.0.join("cgroup.procs"), pid.to_string())
    }
}

fn enter_scope() -> Option<PathBuf> {
    leave_for_own_scope().then_some(())?;
    // The call only queues the move.
    let deadline = Instant::now() + Duration::from_secs(5);
    while Instant::now() < deadline {
        let own = own()?;
        if own.ends_with(scope_name()) {
            return Some(Path::new(ROOT).join(own));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    None
}
