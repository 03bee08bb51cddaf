//! Moves and swaps out the experiments' pages, as a host that runs short of memory would. No other program is swapped out.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const CGROUPS: &str = "/sys/fs/cgroup";

fn trial_cgroup() -> PathBuf {
    Path::new(CGROUPS).join("lacuna-verify")
}

pub fn enclose(pid: i32) -> Result<()> {
    let folder = trial_cgroup();
    fs::write(Path::new(CGROUPS).join("cgroup.subtree_control"), "+memory")
        .and_then(|()| fs::create_dir_all(&folder))
        .context("the experiments need cgroup v2, with its memory controller")?;
    // What zswap keeps is compressed, so the search would miss it.
    let _no_zswap = fs::write(folder.join("memory.zswap.max"), "0");
    Ok(fs::write(folder.join("cgroup.procs"), pid.to_string())?)
}

pub fn remove_cgroup() {
    let _absent_or_in_use = fs::remove_dir(trial_cgroup());
}

/// A session on a stock kernel has moved on to a scope of its own.
pub fn reclaim(pids: &[i32]) -> Result<()> {
    let cgroup_of = |pid: &i32| {
        let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let path = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
        path.contains("lacuna-").then(|| Path::new(CGROUPS).join(path))
    };
    let _no_compaction = fs::write("/proc/sys/vm/compact_memory", "1");
    for cgroup in pids.iter().filter_map(cgroup_of).collect::<BTreeSet<_>>() {
        // Each write fails once nothing more can be freed. Linux takes a swappiness since 6.11.
        let reclaim = |request| fs::write(cgroup.join("memory.reclaim"), request);
        if reclaim("1G swappiness=200").is_err_and(|it| it.kind() == ErrorKind::InvalidInput) {
            let _all_freed = reclaim("1G");
        }
    }
    Ok(())
}
