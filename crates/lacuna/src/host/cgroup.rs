use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const ROOT: &str = "/sys/fs/cgroup";

/// The lowest value of a limit over this process's cgroup and those above it.
pub fn lowest_limit(file: &str) -> Option<u64> {
    let memberships = super::read("/proc/self/cgroup");
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit =
        |group: &Path| super::read(Path::new(ROOT).join(group).join(file)).trim().parse().ok();
    Path::new(own).ancestors().filter_map(limit).min()
}

fn forbids_swap() -> bool {
    lowest_limit("memory.swap.max") == Some(0)
}

/// Asks systemd for a scope that cannot swap, and returns whether it agreed. The scope's name and
/// description, which the journal keeps, say only "Lacuna".
pub fn leave_for_own_scope() -> bool {
    let pid = std::process::id().to_string();
    let asked = Command::new("busctl")
        .args([
            if rustix::process::geteuid().is_root() { "--system" } else { "--user" },
            "--timeout=10",
            "call",
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
        ])
        .args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"])
        .args([
            &format!("lacuna-{pid}.scope"),
            "fail",
            "4",
            "PIDs",
            "au",
            "1",
            &pid,
            "MemorySwapMax",
            "t",
            "0",
        ])
        .args(["Description", "s", "Lacuna", "CollectMode", "s", "inactive-or-failed", "0"])
        .stdin(Stdio::null())
        .output();
    asked.is_ok_and(|output| output.status.success())
}

/// Moves this process into such a scope, and returns whether its cgroup now cannot swap.
pub fn forbid_swap() -> bool {
    if forbids_swap() {
        return true;
    }
    if !leave_for_own_scope() {
        return false;
    }
    // The call only queues the move, and without the memory controller the setting has no effect.
    let deadline = Instant::now() + Duration::from_secs(5);
    while !forbids_swap() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    forbids_swap()
}
