//! Keeps a session on a stock kernel out of a hibernation image, where `memfd_secret` does not.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use rustix::fs::{Access, MemfdFlags, access, memfd_create};

use super::read;

/// Where the package installs `debian/lacuna.system-sleep`, which systemd runs before it hibernates.
pub const HOOK: &str = "/lib/systemd/system-sleep/lacuna";
/// The hook sends [`SIGNAL`] to each process that has a memfd of this name, and waits until it is closed.
const MARK: &str = "lacuna-ends-before-hibernation";
pub const SIGNAL: Signal = Signal::SIGSTKFLT;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hibernation {
    /// By the kernel, while secret memory exists.
    Blocked,
    Unavailable,
    /// The package's hook ends the session first.
    EndsSession,
    Inhibited,
    Possible,
}

/// It is dropped after the wipe.
#[derive(Default)]
pub struct HibernationGuard {
    _mark: Option<OwnedFd>,
    _inhibitor: Option<Inhibitor>,
}

impl HibernationGuard {
    /// For a session without secret memory.
    pub fn take(host_has_swap: bool) -> (Self, Hibernation) {
        // Swap, and the hook, can also come during the session.
        let mark = memfd_create(MARK, MemfdFlags::CLOEXEC).ok();
        let (hibernation, inhibitor) =
            if !host_has_swap || !read("/sys/power/state").contains("disk") {
                (Hibernation::Unavailable, None)
            } else if mark.is_some() && has_systemd() && access(HOOK, Access::EXEC_OK).is_ok() {
                (Hibernation::EndsSession, None)
            } else {
                Inhibitor::take()
                    .map_or((Hibernation::Possible, None), |it| (Hibernation::Inhibited, Some(it)))
            };
        (Self { _mark: mark, _inhibitor: inhibitor }, hibernation)
    }
}

/// Whether the hook would run. A container's files say nothing of its host's.
pub fn has_systemd() -> bool {
    let exists = |path| Path::new(path).exists();
    exists("/run/systemd/system")
        && !["/run/systemd/container", "/run/.containerenv", "/.dockerenv"].into_iter().any(exists)
}

/// Asks logind not to sleep, for as long as a pipe from this process stays open.
struct Inhibitor(Child);

impl Inhibitor {
    fn take() -> Option<Self> {
        let mut inhibitor = Command::new("systemd-inhibit")
            .args([
                "--what=sleep",
                "--who=Lacuna",
                "--why=Hibernation would write a private session to disk",
            ])
            .args(["sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
            .ok()?;
        // The command runs only once the lock is held.
        inhibitor.0.stdout.as_mut()?.read_exact(&mut [0]).ok()?;
        Some(inhibitor)
    }
}

impl Drop for Inhibitor {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}
