//! Landlock takes the file system from the monitor, and seccomp the system calls that a thread does
//! not need. The warden opens everything for it, but for shared files and `/dev/vfio`: vfio-ioctls takes no
//! descriptors. [`desktop`] has the desktop process's sandbox.

pub mod desktop;
mod policy;
mod roles;
#[cfg(test)]
mod tests;
pub mod threads;

use std::sync::OnceLock;

use anyhow::{Result, ensure};
use lacuna_files::SharedTree;
use lacuna_protocol::SandboxNeeds;
use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};
use seccompiler::SeccompAction;

pub use self::policy::Policy;
pub use self::roles::ThreadRole;

static ENTERED: OnceLock<Sandbox> = OnceLock::new();

struct Sandbox {
    needs: SandboxNeeds,
    /// What the whole process may do.
    policy: Policy,
}

impl From<ThreadRole> for Policy {
    /// The set-up thread has all of the process's calls, because the threads that it starts inherit its filter.
    fn from(role: ThreadRole) -> Self {
        match ENTERED.get() {
            Some(sandbox) if role == ThreadRole::SetUp => sandbox.policy.clone(),
            sandbox => role.policy(sandbox.map(|it| it.needs).unwrap_or_default()),
        }
    }
}

/// Confines the process. It runs before any thread starts, and before any image is read. `devices` has the calls that
/// the devices' workers may ask for later.
pub fn enter(needs: SandboxNeeds, devices: Policy, shared: Option<&SharedTree>) -> Result<()> {
    let of_roles = ThreadRole::ALL.map(|role| role.policy(needs));
    let policy = of_roles.into_iter().fold(devices, Policy::and);
    ENTERED.get_or_init(|| Sandbox { needs, policy });
    deny_files(needs, shared)?;
    // A filter cannot read clone3's flags. Without it, glibc falls back to clone.
    let missing = Policy::default()
        .calls(&[libc::SYS_clone3])
        // libusb looks where its descriptors lead, and does without an answer.
        .and_if(needs.usb && !needs.vfio, Policy::default().calls(&[libc::SYS_readlink]))
        .and_if(needs.tokens, Policy::default().calls(roles::STATUS_BY_NAME));
    missing.install(SeccompAction::Errno(libc::ENOSYS.unsigned_abs()), SeccompAction::Allow)?;
    if !needs.nat {
        let sockets = Policy::default().calls(&[libc::SYS_socket, libc::SYS_connect]);
        sockets.install(SeccompAction::KillProcess, SeccompAction::Allow)?;
    }
    confine_thread(ThreadRole::SetUp)
}

/// From now on, the process is killed if this thread makes a call that neither the policy nor every thread has.
pub fn confine_thread(policy: impl Into<Policy>) -> Result<()> {
    let policy = policy.into();
    ENTERED.get().map(|sandbox| policy.check_within(&sandbox.policy)).transpose()?;
    policy.and(roles::every_thread()).install(SeccompAction::Allow, SeccompAction::KillProcess)
}

fn deny_files(needs: SandboxNeeds, shared: Option<&SharedTree>) -> Result<()> {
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
