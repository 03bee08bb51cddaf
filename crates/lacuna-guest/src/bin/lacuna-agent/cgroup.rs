//! The cgroup of the user's programs. It leaves some of the guest's memory to the agent, which must outlive a
//! program that takes all it can.
#![expect(unsafe_code, reason = "moves a child into a cgroup between fork and exec")]

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use rustix::mount::{MountFlags, mount};

const CGROUPS: &str = "/run/lacuna/cgroups";
/// The agent keeps this much for its buffers and its list of changes, and a sixteenth of the rest.
const RESERVE_KIB: u64 = 16 << 10;
/// File systems in memory. A program can fill one without being the process that the kernel kills for it.
const IN_MEMORY: [&str; 2] = ["/dev/shm", "/run"];

/// The programs' `cgroup.procs`.
static PROGRAMS: OnceLock<File> = OnceLock::new();

fn counter(file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// Files in a tmpfs are charged to the cgroup too, and stay after their writer is killed.
pub fn create() -> io::Result<()> {
    let programs = Path::new(CGROUPS).join("programs");
    fs::create_dir(CGROUPS)?;
    mount("cgroup2", CGROUPS, "cgroup2", MountFlags::NOSUID, c"")?;
    fs::write(Path::new(CGROUPS).join("cgroup.subtree_control"), "+memory")?;
    fs::create_dir(&programs)?;
    let available = counter("/proc/meminfo", "MemAvailable:").ok_or(io::ErrorKind::InvalidData)?;
    let limit = (available.saturating_sub(RESERVE_KIB) / 16 * 15).max(available / 2);
    fs::write(programs.join("memory.max"), format!("{limit}K"))?;
    let _set_once = PROGRAMS.set(File::options().write(true).open(programs.join("cgroup.procs"))?);
    Ok(())
}

/// Has the command run within the limit, if there is one.
pub fn confine(command: &mut Command) {
    if let Some(programs) = PROGRAMS.get() {
        let join = move || {
            // Before Linux 5.16 only root may, and the program then runs without the limit.
            let _ = rustix::io::write(programs, b"0");
            Ok(())
        };
        // SAFETY: the closure only makes a system call, which is safe after a fork.
        unsafe { command.pre_exec(join) };
    }
}

/// Stops what the program has left running, which must not change files while the user reviews them.
pub fn freeze() {
    let _no_cgroup =
        PROGRAMS.get().map(|_| fs::write(Path::new(CGROUPS).join("programs/cgroup.freeze"), "1"));
}

/// Whether a program was killed for want of memory, or has filled a file system that is in memory.
pub fn has_run_out_of_memory() -> bool {
    let is_full = |folder: &&str| {
        rustix::fs::statvfs(*folder).is_ok_and(|it| it.f_blocks > 0 && it.f_bavail == 0)
    };
    counter("/proc/vmstat", "oom_kill ").is_some_and(|kills| kills > 0)
        || IN_MEMORY.iter().any(is_full)
}
