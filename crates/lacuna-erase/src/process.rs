//! Process-wide settings that keep the kernel from copying memory, or from ending a process before
//! its wipe.
#![expect(unsafe_code, reason = "close_range, a prctl and _exit have no safe wrappers")]

use std::io::{self, Write};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit};

use crate::PrivateMemory;

/// A piped core handler ignores `RLIMIT_CORE`, but is not run for a process that is not dumpable.
pub fn forbid_core_dumps() -> io::Result<()> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Collapsing pages into a huge one frees the originals unwiped. Huge pages that exist are kept.
pub fn forbid_page_collapse() -> io::Result<()> {
    Ok(rustix::thread::disable_transparent_huge_pages(true)?)
}

/// Makes a panic abort, so that the other process wipes. The message could quote session data, so
/// only the place in the source is printed.
pub fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        if let Some(place) = panic.location() {
            let _ = writeln!(io::stderr(), "lacuna: internal error at {place}; please report it");
        }
        std::process::abort();
    }));
}

/// Starts a child of the warden, whose version must be the first argument. It must run before the
/// process opens anything or starts a thread.
pub fn become_wardens_child(version: &str) -> io::Result<SignalFd> {
    if std::env::args_os().nth(1).is_none_or(|wardens| wardens != version) {
        let advice = format!("only `lacuna` {version} starts this program; use `lacuna run`");
        return Err(io::Error::other(advice));
    }
    forbid_core_dumps()?;
    forbid_page_merging();
    close_inherited_descriptors()?;
    let signals = catch_ending_signals(SigSet::empty())?;
    // A kill aimed at the warden's process group must leave this process to wipe.
    rustix::process::setsid()?;
    Ok(signals)
}

/// A process can inherit a setting that offers all its ordinary memory to KSM. The call fails before Linux 6.4, which
/// has no such setting.
fn forbid_page_merging() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_MEMORY_MERGE, 0_u64, 0_u64, 0_u64, 0_u64) };
}

fn close_inherited_descriptors() -> io::Result<()> {
    // SAFETY: at start-up nothing in the process owns a descriptor above 2.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Turns the signals that would end the process, and `others`, into readable events. Call it before any thread
/// starts, so that all inherit the mask.
pub fn catch_ending_signals(others: SigSet) -> io::Result<SignalFd> {
    use Signal::{
        SIGALRM, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ,
    };
    let ending = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGPWR];
    let ending = SigSet::from_iter(ending) | others;
    // With SIGXFSZ blocked, a write past the file size limit is an ordinary error.
    (ending | SIGXFSZ).thread_block()?;
    Ok(SignalFd::with_flags(&ending, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Wipes the memory that holds this process's heap, and so runs no code after it. The caller is the
/// only thread left, and its stack is an ordinary one.
pub fn wipe_and_exit(memory: &PrivateMemory) -> ! {
    // The module wipes once this thread is dead.
    let status = i32::from(!memory.is_in_module() && memory.wipe().is_err());
    // SAFETY: `_exit` runs no handler and touches no memory.
    unsafe { libc::_exit(status) }
}
