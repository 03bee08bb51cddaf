//! Landlock takes the file system from the monitor, and seccomp the system calls that a thread does
//! not need. The warden opens everything for it.

mod lists;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetStatus, Scope};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule, TargetArch};

pub use self::lists::Role;

/// Confines the process. It runs before any thread starts, and before any image is read.
pub fn enter(makes_sockets: bool) -> Result<()> {
    deny_all_files()?;
    if !makes_sockets {
        let calls = [libc::SYS_socket, libc::SYS_connect].map(|call| (call, Vec::new()));
        apply(calls.into(), SeccompAction::Allow, SeccompAction::KillProcess)?;
    }
    // A filter cannot read clone3's flags. Without it, glibc falls back to clone.
    let missing = SeccompAction::Errno(libc::ENOSYS.unsigned_abs());
    apply([(libc::SYS_clone3, Vec::new())].into(), SeccompAction::Allow, missing)?;
    confine_thread(Role::SetUp)
}

/// Filters add up, so a thread can only narrow what it has.
pub fn confine_thread(role: Role) -> Result<()> {
    apply(role.rules()?, SeccompAction::KillProcess, SeccompAction::Allow)
}

fn apply(
    rules: BTreeMap<i64, Vec<SeccompRule>>,
    otherwise: SeccompAction,
    listed: SeccompAction,
) -> Result<()> {
    let program: BpfProgram =
        SeccompFilter::new(rules, otherwise, listed, TargetArch::x86_64)?.try_into()?;
    Ok(seccompiler::apply_filter(&program)?)
}

fn deny_all_files() -> Result<()> {
    // An older kernel knows fewer rights, and seccomp covers the rest.
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::BindTcp)?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .restrict_self()?;
    ensure!(
        status.ruleset != RulesetStatus::NotEnforced,
        "this kernel has no Landlock; add `landlock` to the `lsm=` list on its command line"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    /// Runs `attempt` under a role's list in a copy of the calling test, and returns whether seccomp
    /// killed it.
    fn is_killed(case: &str, role: Role, attempt: impl FnOnce()) -> bool {
        is_killed_with(true, case, role, attempt)
    }

    fn is_killed_with(makes_sockets: bool, case: &str, role: Role, attempt: impl FnOnce()) -> bool {
        match std::env::var("SANDBOX_CASE") {
            Ok(chosen) if chosen == case => {
                lacuna_erase::process::forbid_core_dumps().unwrap();
                let memory = lacuna_erase::PrivateMemory::create().unwrap();
                enter(makes_sockets).unwrap();
                confine_thread(role).unwrap();
                attempt();
                confine_thread(Role::Wiper).unwrap();
                lacuna_erase::process::wipe_and_exit(&memory)
            }
            _ => {}
        }
        let test = std::thread::current().name().unwrap().to_owned();
        let mut copy = Command::new(std::env::current_exe().unwrap());
        let status =
            copy.args(["--exact", &test]).env("SANDBOX_CASE", case).output().unwrap().status;
        assert!(status.success() || status.signal() == Some(libc::SIGSYS), "{status}");
        !status.success()
    }

    #[test]
    fn set_up_may_allocate_and_make_events() {
        assert!(!is_killed("allowed", Role::SetUp, || {
            let stack = std::hint::black_box(vec![1_u8; 1 << 20]);
            drop((stack, vmm_sys_util::eventfd::EventFd::new(0)));
        }));
    }

    #[test]
    fn no_role_may_open_a_file() {
        assert!(is_killed("open", Role::SetUp, || drop(std::fs::File::open("/dev/null"))));
    }

    #[test]
    fn only_nat_may_make_an_internet_socket() {
        use rustix::net::{AddressFamily, SocketType, socket};
        let attempt = || drop(socket(AddressFamily::INET, SocketType::STREAM, None));
        assert!(!is_killed("nat", Role::SetUp, attempt));
        assert!(is_killed_with(false, "other", Role::SetUp, attempt));
    }

    #[test]
    fn no_role_may_make_a_local_socket() {
        assert!(is_killed("socket", Role::SetUp, || drop(
            std::os::unix::net::UnixDatagram::unbound()
        )));
    }

    #[test]
    fn no_role_may_use_an_unlisted_ioctl() {
        assert!(
            is_killed("ioctl", Role::SetUp, || _ = rustix::io::ioctl_fionread(std::io::stdin()))
        );
    }

    #[test]
    fn a_device_may_not_do_what_only_set_up_may() {
        assert!(is_killed("narrowed", Role::Device, || {
            drop(vmm_sys_util::eventfd::EventFd::new(0));
            // Reached only if the call was allowed, and then ends with another signal.
            std::process::abort();
        }));
    }

    #[test]
    fn landlock_alone_denies_files() {
        let attempt = || deny_all_files().map(|()| std::fs::File::open("/dev/null").map(drop));
        let opened = std::thread::spawn(attempt).join().unwrap().unwrap();
        assert_eq!(opened.unwrap_err().kind(), std::io::ErrorKind::PermissionDenied);
    }
}
