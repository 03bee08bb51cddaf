//! Landlock takes the file system from the monitor, and seccomp the system calls that a thread does
//! not need. The warden opens everything for it, but for shared files and `/dev/vfio`: vfio-ioctls takes no
//! descriptors.

mod roles;
#[cfg(test)]
mod tests;
pub mod threads;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use lacuna_files::SharedTree;
use lacuna_protocol::Needs;
use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule, TargetArch};

pub use self::roles::Role;

static NEEDS: OnceLock<Needs> = OnceLock::new();

/// Confines the process. It runs before any thread starts, and before any image is read.
pub fn enter(needs: Needs, shared: Option<&SharedTree>) -> Result<()> {
    NEEDS.get_or_init(|| needs);
    deny_files(needs, shared)?;
    // libusb looks where its descriptors lead, and does without an answer.
    let missing = || SeccompAction::Errno(libc::ENOSYS.unsigned_abs());
    if needs.usb && !needs.vfio {
        apply([(libc::SYS_readlink, Vec::new())].into(), SeccompAction::Allow, missing())?;
    }
    if needs.tokens {
        let calls = roles::STATUS_BY_NAME.map(|call| (call, Vec::new()));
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

fn deny_files(needs: Needs, shared: Option<&SharedTree>) -> Result<()> {
    let devices = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev;
    // An older kernel knows fewer rights, and seccomp covers the rest.
    let mut rules = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::BindTcp)?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(needs.vfio.then_some("/dev/vfio"), devices))?;
    if let Some(tree) = shared {
        for folder in tree.folders() {
            (&mut rules).add_rule(PathBeneath::new(folder, AccessFs::ReadDir))?;
        }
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
