//! Landlock takes the file system from the monitor, and seccomp the system calls that a thread does
//! not need. The warden opens everything for it, but for shared files and `/dev/vfio`: vfio-ioctls takes no
//! descriptors.

mod lists;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use lacuna_files::Tree;
use lacuna_protocol::Needs;
use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule, TargetArch};

pub use self::lists::Role;

static NEEDS: OnceLock<Needs> = OnceLock::new();

/// Confines the process. It runs before any thread starts, and before any image is read.
pub fn enter(needs: Needs, shared: Option<&Tree>) -> Result<()> {
    NEEDS.get_or_init(|| needs);
    deny_files(needs, shared)?;
    // libusb looks where its descriptors lead, and does without an answer.
    let missing = || SeccompAction::Errno(libc::ENOSYS.unsigned_abs());
    if needs.usb && !needs.vfio {
        apply([(libc::SYS_readlink, Vec::new())].into(), SeccompAction::Allow, missing())?;
    }
    if needs.tokens {
        let calls = lists::STATUS_BY_NAME.map(|call| (call, Vec::new()));
        apply(calls.into(), SeccompAction::Allow, missing())?;
    }
    if !needs.nat {
        let calls = [libc::SYS_socket, libc::SYS_connect].map(|call| (call, Vec::new()));
        apply(calls.into(), SeccompAction::Allow, SeccompAction::KillProcess)?;
    }
    // A filter cannot read clone3's flags. Without it, glibc falls back to clone.
    apply([(libc::SYS_clone3, Vec::new())].into(), SeccompAction::Allow, missing())?;
    confine_thread(Role::SetUp)
}

/// Filters add up, so a thread can only narrow what it has.
pub fn confine_thread(role: Role) -> Result<()> {
    apply(
        role.rules(NEEDS.get().copied().unwrap_or_default())?,
        SeccompAction::KillProcess,
        SeccompAction::Allow,
    )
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

fn deny_files(needs: Needs, shared: Option<&Tree>) -> Result<()> {
    let devices = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev;
    // An older kernel knows fewer rights, and seccomp covers the rest.
    let mut rules = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::BindTcp)?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(needs.vfio.then_some("/dev/vfio"), devices))?;
    if let Some(tree) = shared {
        (&mut rules).add_rule(PathBeneath::new(tree.root(), AccessFs::ReadDir))?;
        // A link takes no rule, and needs none.
        tree.visit_visible(&mut |part| {
            drop((&mut rules).add_rule(PathBeneath::new(part, AccessFs::ReadFile)))
        });
    }
    let status = rules.restrict_self()?;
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
        is_killed_with(Needs { nat: true, ..Needs::default() }, case, role, attempt)
    }

    fn is_killed_with(needs: Needs, case: &str, role: Role, attempt: impl FnOnce()) -> bool {
        match std::env::var("SANDBOX_CASE") {
            Ok(chosen) if chosen == case => {
                lacuna_erase::process::forbid_core_dumps().unwrap();
                let memory = lacuna_erase::PrivateMemory::create().unwrap();
                enter(needs, None).unwrap();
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
    fn only_a_session_with_vfio_may_try_to_open_a_device() {
        let attempt =
            || assert!(std::fs::File::options().read(true).write(true).open("/dev/null").is_err());
        assert!(!is_killed_with(
            Needs { vfio: true, ..Needs::default() },
            "vfio",
            Role::SetUp,
            attempt
        ));
        assert!(is_killed_with(
            Needs { usb: true, ..Needs::default() },
            "usb",
            Role::SetUp,
            attempt
        ));
    }

    #[test]
    fn only_nat_may_make_an_internet_socket() {
        use rustix::net::{AddressFamily, SocketType, socket};
        let attempt = || drop(socket(AddressFamily::INET, SocketType::STREAM, None));
        assert!(!is_killed("nat", Role::SetUp, attempt));
        assert!(is_killed_with(Needs::default(), "other", Role::SetUp, attempt));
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
    fn a_session_that_shares_files_may_open_none_for_writing() {
        let needs = Needs { files: true, ..Needs::default() };
        let open =
            |flags| move || drop(rustix::fs::open("/dev/null", flags, rustix::fs::Mode::empty()));
        let open_at = |flags| {
            move || {
                drop(rustix::fs::openat(
                    rustix::fs::CWD,
                    "/dev/null",
                    flags,
                    rustix::fs::Mode::empty(),
                ))
            }
        };
        use rustix::fs::OFlags;
        assert!(!is_killed_with(needs, "read", Role::SetUp, open_at(OFlags::RDONLY)));
        assert!(is_killed_with(needs, "truncate", Role::SetUp, open_at(OFlags::TRUNC)));
        assert!(is_killed_with(needs, "write", Role::SetUp, open_at(OFlags::WRONLY)));
        assert!(is_killed_with(needs, "another call", Role::SetUp, open(OFlags::RDONLY)));
    }

    #[test]
    fn landlock_alone_keeps_hidden_files_and_all_outside_a_share_unread() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["share/a/shown", "share/a/hidden/x", "share/other", "outside"]
            .map(|it| folder.path().join(it));
        std::fs::create_dir_all(paths[1].parent().unwrap()).unwrap();
        paths.iter().for_each(|path| std::fs::write(path, "").unwrap());
        let root = lacuna_protocol::Descriptor::new(
            std::fs::File::open(folder.path().join("share")).unwrap(),
        );
        let tree = Tree::new(lacuna_protocol::Share {
            root,
            hidden: vec!["a/hidden".into()],
            is_system: false,
        })
        .unwrap();
        let attempt = move || {
            deny_files(Needs::default(), Some(&tree))
                .map(|()| paths.map(|it| std::fs::read(it).is_ok()))
        };
        assert_eq!(
            std::thread::spawn(attempt).join().unwrap().unwrap(),
            [true, false, true, false]
        );
    }

    #[test]
    fn landlock_alone_denies_files() {
        let attempt = || {
            deny_files(Needs { vfio: true, ..Needs::default() }, None)
                .map(|()| std::fs::File::open("/dev/null").map(drop))
        };
        let opened = std::thread::spawn(attempt).join().unwrap().unwrap();
        assert_eq!(opened.unwrap_err().kind(), std::io::ErrorKind::PermissionDenied);
    }
}
